"""The adapter for any training loop that steps a Gymnasium vector env."""
