"""This package turns the rows of a run's logs into episodes. `tables.py` is its entry."""
