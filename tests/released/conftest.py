import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

HERE = Path(__file__).parent
URI_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


@pytest.fixture(scope="session", params=sorted(path.stem for path in HERE.glob("*.txt")))
def release(request):
    return request.param


@pytest.fixture(scope="session")
def unpacked(release, tmp_path_factory):
    from mlflow.db import upgrade

    folder = tmp_path_factory.mktemp(release)
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    upgrade.callback(f"sqlite:///{folder}/mlflow.db")  # as a user does after upgrading MLflow
    return folder


@pytest.fixture
def stored(unpacked, tmp_path):
    """Puts a release's files in the working folder. Returns what that release read in them."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # it goes by run ids, which every copy of these files shares
    shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text())
    moved = expected["folder"], str(tmp_path)  # MLflow stores absolute paths
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        for table, columns in URI_COLUMNS.items():
            for column in columns:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", moved)
    for link in (*Path().glob("*/*/mlflow.json"), *Path().glob("*/*/trainer_state.json")):
        link.write_text(link.read_text().replace(*moved))
    return expected
