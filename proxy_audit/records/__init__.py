"""Plain values that every other layer passes around."""
