"""Saved policies: taking them, thinning them, and rolling back to the best one."""
