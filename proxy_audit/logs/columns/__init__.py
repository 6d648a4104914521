"""This package chooses the columns of the proxy and the true return. `choice.py` is its entry."""
