"""Statistics on arrays of returns. Nothing here reads a file or knows about training."""
