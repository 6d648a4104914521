"""One adapter for each kind of trainer. Each meets the core through `audit/contract.py`."""
