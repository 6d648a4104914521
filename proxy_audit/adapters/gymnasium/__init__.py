"""This package audits any training loop that steps a Gymnasium vector env."""
