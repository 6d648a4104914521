"""This package makes one run of logs that each hold half of it. `joining.py` is its entry."""
