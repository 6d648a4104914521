"""This package loads a saved SB3 policy and serves its actions.

The folder is copied into each model that goes to MLflow's registry, so it imports nothing else from
proxy-audit.
"""
