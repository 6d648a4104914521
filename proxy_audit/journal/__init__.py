"""This package stores a run's events in its journal, and works out the audit's state from them."""
