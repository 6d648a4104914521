"""What a journal's events add up to. Nothing here writes to disk."""
