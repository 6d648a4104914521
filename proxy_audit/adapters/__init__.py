"""This package has one adapter for each kind of trainer, to pass its episodes to the audit.

`audit/contract.py` says what an adapter has to supply.
"""
