"""This package finds runs in MLflow, and reads what MLflow knows of them beside their metrics."""
