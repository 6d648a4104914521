"""This package mirrors an audit's folder to an MLflow run, without making training wait."""

import os

# Jitter and telemetry would draw from Python's global generator on a background thread, and so
# change a seeded run. MLflow offers no setting narrower than the process.
os.environ["MLFLOW_HTTP_REQUEST_BACKOFF_JITTER"] = "0"
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
