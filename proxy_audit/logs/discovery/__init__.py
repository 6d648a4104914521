"""This package turns the paths that a user names into runs. `gathering.py` is its entry."""
