"""This package mirrors an audit's folder to an MLflow run, without making training wait."""

import os

# Jitter would draw from Python's global generator on a background thread, and so change a seeded
# run. MLflow offers no setting narrower than the process.
os.environ["MLFLOW_HTTP_REQUEST_BACKOFF_JITTER"] = "0"
