"""The driver's login to MLflow, for the workers."""

import os

from mlflow.utils.credentials import read_mlflow_creds

_FORWARDED = (
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_TRACKING_INSECURE_TLS",
    "MLFLOW_TRACKING_SERVER_CERT_PATH",
    "MLFLOW_TRACKING_CLIENT_CERT_PATH",
    "MLFLOW_TRACKING_AUTH",
    "MLFLOW_TRACKING_AWS_SIGV4",
    "MLFLOW_WORKSPACE",
    "DATABRICKS_HOST",
    "DATABRICKS_TOKEN",
    "DATABRICKS_CLIENT_ID",
    "DATABRICKS_CLIENT_SECRET",
)


class Credentials:
    """Sent as a task's argument, because Ray logs a runtime env and shows it on its dashboard."""

    def __init__(self, uri: str) -> None:
        login = read_mlflow_creds()  # from the environment, or else from ~/.mlflow/credentials
        values = {name: os.environ.get(name) for name in _FORWARDED} | {
            "MLFLOW_TRACKING_URI": uri,  # it may hold a password
            "MLFLOW_TRACKING_USERNAME": login.username,
            "MLFLOW_TRACKING_PASSWORD": login.password,
        }
        self._variables = {name: value for name, value in values.items() if value}

    def use(self) -> None:
        os.environ.update(self._variables)
