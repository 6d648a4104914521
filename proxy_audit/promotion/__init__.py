"""The gate between an audited run and the model registry."""
