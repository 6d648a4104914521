"""Services that are started for these tests alone, on the loopback address."""

import os
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
from helpers import free_port, service

PASSWORD = "a-password-of-{}"


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    """SeaweedFS, with one bucket. Gives the settings that reach it."""
    import boto3

    if not (weed := shutil.which("weed")):
        pytest.fail("SeaweedFS is not installed. docs/contributing.md says how to get it.")
    folder = tmp_path_factory.mktemp("s3")
    options = []
    for part in ("master", "volume", "filer", "s3"):
        options += [f"-{part}.port={(port := free_port())}", f"-{part}.port.grpc={free_port()}"]
    options += ["-ip=127.0.0.1", f"-dir={folder}", "-s3", "-s3.port.iceberg=0"]
    options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    settings = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "only-for-tests"}
    settings |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    url = settings["MLFLOW_S3_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    with service([weed, "server", *options], f"{url}/status", folder, settings, signal.SIGKILL):
        bucket = boto3.resource(
            "s3",
            "us-east-1",
            endpoint_url=url,
            aws_access_key_id="tests",
            aws_secret_access_key="only-for-tests",
        ).create_bucket(Bucket="artifacts")
        yield SimpleNamespace(settings=settings, bucket=bucket)


@pytest.fixture(scope="session")
def team(object_store, tmp_path_factory):
    """An MLflow server with logins, whose artifacts are in the object store."""
    from mlflow.server.auth.client import AuthServiceClient

    def login(user):
        password = PASSWORD.format(user)
        return {"MLFLOW_TRACKING_USERNAME": user, "MLFLOW_TRACKING_PASSWORD": password}

    uri = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
    command += ["--app-name=basic-auth", "--artifacts-destination=s3://artifacts/served"]
    settings = object_store.settings | {
        "MLFLOW_FLASK_SERVER_SECRET_KEY": os.urandom(16).hex(),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD.format("admin"),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with service(command, f"{uri}/health", tmp_path_factory.mktemp("team"), settings):
        with pytest.MonkeyPatch.context() as admin:
            for name, value in login("admin").items():
                admin.setenv(name, value)
            for user in ("trainer", "colleague"):
                AuthServiceClient(uri).create_user(user, PASSWORD.format(user))
        yield SimpleNamespace(uri=uri, login=login)
