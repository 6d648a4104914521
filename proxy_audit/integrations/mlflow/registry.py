"""One registered model: its champion, and the versions that the gate adds."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.gate import ServedPolicy
from proxy_audit.integrations.mlflow import serving
from proxy_audit.integrations.mlflow.artifacts import AuditedRun, CannotPass, fetch, require_hashes
from proxy_audit.integrations.sb3.snapshots import FOR_PLAY
from proxy_audit.records.policies import MODEL_FILE, NORMALISER_FILE, Snapshot
from proxy_audit.storage.files import sha256

DECISION_TAG, PACKAGE_TAG = "proxy_audit.gate", "proxy_audit.package"
PACKAGE_FORMAT = 1
_LOADER = f"proxy_audit_policy_{PACKAGE_FORMAT}"
STALE_LOCK_SECONDS = 20.0


class ModelRegistry:
    def __init__(self, client: MlflowClient, name: str, alias: str, scratch: Path) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[^/:@\"'\\]{1,200}", name.strip()):
            raise AuditError(f"The model name {name!r} must be text without / : @ \\ or quotes.")
        if not re.fullmatch(r"(?i)(?!latest$|v\d+$)[\w-]{1,255}", str(alias)):
            raise AuditError(
                f"MLflow refuses the alias {alias!r}. Use letters, digits, _ and -, and neither "
                "'latest' nor a version such as 'v1'."
            )
        self._client, self.name, self.alias, self._scratch = client, name, alias, scratch

    def champion(self) -> str | None:
        """The version that the alias names. SQLite gives an int and a server a str."""
        try:
            number = self._client.get_registered_model(self.name).aliases.get(self.alias)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return None if number is None else str(number)

    def fetch(self, number: str) -> ServedPolicy:
        """A version that the gate made, provided that every file is as the gate left it."""
        found = self._client.get_model_version(self.name, number)
        what = f"version {number} of {self.name}"
        package = json.loads(found.tags.get(PACKAGE_TAG, "null"))
        if not package or package["name"] != self.name or found.tags.get(DECISION_TAG) != "passed":
            raise CannotPass(
                f"The alias {self.alias} names {what}, which did not come through the gate. "
                "Remove the alias, or gate under another one.",
            )
        if package["format"] != PACKAGE_FORMAT:
            raise AuditError(f"{what} was promoted by a later release. Upgrade proxy-audit.")
        folder = fetch(self._client, found.run_id, package["path"], self._scratch / f"v{number}")
        added = {
            file.relative_to(folder).as_posix(): "unknown"
            for file in folder.glob("*/**/*")  # MLflow leaves notes of its own at the top
            if file.is_file() and "__pycache__" not in file.parts
        }
        require_hashes(folder, added | package["sha256"], what, "undecided")
        folder = folder / "data" / "policy"
        about = json.loads((folder / "policy.json").read_bytes())
        files = [name for name in (MODEL_FILE, NORMALISER_FILE) if (folder / name).exists()]
        hashes = {name: sha256(folder / name) for name in files}
        snapshot = Snapshot(what, about["step"], 0, folder, about["algorithm"], hashes)
        return ServedPolicy(snapshot, about["deterministic"])

    def promote(
        self, run: AuditedRun, candidate: ServedPolicy, champion: str | None, why: str
    ) -> str | None:
        """The version that now has the alias. None if another gate took it from `champion`."""
        number = self._version_of(candidate)
        package = {} if number else self._upload(run, candidate)
        with self._locked():
            if self.champion() != champion:
                return None
            number = number or self._add_version(run, candidate, package, why)
            if number != champion:
                self._client.set_registered_model_alias(self.name, self.alias, number)
        return number

    def _version_of(self, candidate: ServedPolicy) -> str | None:
        """An earlier, intact version of the same policy."""
        query = f"name = '{self.name}' AND tags.`proxy_audit.sha256` = '{candidate.identity}'"
        for found in self._client.search_model_versions(query):
            with suppress(CannotPass):
                self.fetch(str(found.version))
                return str(found.version)
        return None

    def _upload(self, run: AuditedRun, candidate: ServedPolicy) -> dict[str, object]:
        folder = self._scratch / os.urandom(6).hex()
        _package(candidate, folder)
        path, model = f"gate/models/{folder.name}", folder / "model"
        files = [file for file in sorted(model.rglob("*")) if file.is_file()]
        hashes = {file.relative_to(model).as_posix(): sha256(file) for file in files}
        self._client.log_artifacts(run.id, str(model), path)
        return {"format": PACKAGE_FORMAT, "name": self.name, "path": path, "sha256": hashes}

    def _add_version(
        self, run: AuditedRun, candidate: ServedPolicy, package: dict[str, object], why: str
    ) -> str:
        self._create(self.name)
        tags = {DECISION_TAG: "passed", "proxy_audit.sha256": candidate.identity}
        tags[PACKAGE_TAG] = json.dumps(package)
        source = f"{run.run.info.artifact_uri}/{package['path']}"
        made = self._client.create_model_version(self.name, source, run.id, tags, description=why)
        return str(made.version)

    def _create(self, name: str) -> bool:
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return False
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Aliases have no compare-and-swap, but only one creator of a name wins, on any machine."""
        lock, holder, since = f"{self.name}.gate-lock", None, time.monotonic()
        while not self._create(lock):
            with suppress(MlflowException):  # released meanwhile
                created = self._client.get_registered_model(lock).creation_timestamp
                if created != holder:
                    holder, since = created, time.monotonic()
                elif time.monotonic() - since > STALE_LOCK_SECONDS:  # its gate was killed
                    self._client.delete_registered_model(lock)
            time.sleep(0.25)
        try:
            yield
        finally:
            with suppress(MlflowException):
                self._client.delete_registered_model(lock)


def _package(candidate: ServedPolicy, folder: Path) -> None:
    snapshot, data = candidate.snapshot, folder / "policy"
    data.mkdir(parents=True)
    for name in snapshot.sha256:
        shutil.copyfile(snapshot.folder / name, data / name)
    about = {"format": PACKAGE_FORMAT, "algorithm": snapshot.algorithm, "step": snapshot.step}
    about |= {"deterministic": candidate.deterministic, "custom_objects": FOR_PLAY}
    (data / "policy.json").write_text(json.dumps(about), encoding="utf-8")
    loader = shutil.copyfile(serving.__file__, folder / f"{_LOADER}.py")
    library = re.split("[.:]", snapshot.algorithm)[0]
    needs = {"stable_baselines3", "torch", "gymnasium", "numpy", "cloudpickle"}
    needs.update(["sb3_contrib"] if library == "sb3_contrib" else [])
    mlflow.pyfunc.save_model(
        str(folder / "model"),
        loader_module=_LOADER,
        data_path=str(data),
        code_paths=[str(loader)],
        # Inferring them takes MLflow 15 s, and misses torch.
        pip_requirements=[f"{need}=={version(need).partition('+')[0]}" for need in sorted(needs)],
    )
