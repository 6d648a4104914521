"""This module reads and adds the versions of a registered MLflow model, and moves its alias."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from proxy_audit.adapters.sb3.portable.serving import PACKAGE_FORMAT
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_run import AuditedRun, fetch, require_hashes
from proxy_audit.gating.audited_training import ServedPolicy
from proxy_audit.gating.decision import CannotPass
from proxy_audit.gating.packaging import packaged_policy, save_model
from proxy_audit.journal.run_folder import sha256
from proxy_audit.tracking.store import is_missing, registry_of

DECISION_TAG = "proxy_audit.gate"
PACKAGE_TAG = "proxy_audit.package"
IDENTITY_TAG = "proxy_audit.sha256"
STALE_LOCK_SECONDS = 20.0
"""If a model's lock is held for this long, the gate that took it is assumed to have been killed."""
LONGEST_DESCRIPTION = 5000
_LOCK_POLL_SECONDS = 0.25
_MODEL_NAME = re.compile(r"[^/:@\"'\\]{1,200}")
_UNITY_CATALOG_NAME = re.compile(r"[^.\s]+\.[^.\s]+\.[^.\s]+")
_ALIAS = re.compile(r"(?i)(?!latest$|v\d+$)[\w-]{1,255}")
_REPLACE_CHAMPION = "Remove the alias, or gate under another one."


class ModelRegistry:
    """This class manages one alias of one registered MLflow model.

    The version that has the alias is called the champion.
    """

    def __init__(self, client: MlflowClient, name: str, alias: str, scratch: Path) -> None:
        if not isinstance(name, str) or not _MODEL_NAME.fullmatch(name.strip()):
            raise AuditError(f"The model name {name!r} must be text without / : @ \\ or quotes.")
        if not _ALIAS.fullmatch(str(alias)):
            raise AuditError(
                f"MLflow refuses the alias {alias!r}. Use letters, digits, _ and -, and neither "
                "'latest' nor a version such as 'v1'."
            )
        self._is_unity_catalog = registry_of(client).is_unity_catalog
        if self._is_unity_catalog and not _UNITY_CATALOG_NAME.fullmatch(name):
            raise AuditError(
                f"Unity Catalog needs a name such as catalog.schema.model, not {name!r}."
            )
        self._client = client
        self.name = name
        self._scratch = scratch
        self.alias = alias.lower() if self._is_unity_catalog else alias

    def champion(self) -> str | None:
        """Return the number of the model version that has the alias, or None if none has it."""
        model = self._registered_model()
        number = model.aliases.get(self.alias) if model else None
        return None if number is None else str(number)  # SQLite gives an int, and a server a str.

    def fetch(self, number: str) -> ServedPolicy:
        """Download a model version, and return its policy.

        Raises:
            CannotPass: If the gate did not make this version, or a file has changed since.
        """
        found = self._client.get_model_version(self.name, number)
        what = f"version {number} of {self.name}"
        into = self._scratch / f"v{number}"
        package = json.loads(found.tags.get(self._key(PACKAGE_TAG), "{}"))
        if package.get("format", 1) > PACKAGE_FORMAT:
            raise AuditError(f"{what} was promoted by a later release. Upgrade proxy-audit.")
        if package.get("format") == PACKAGE_FORMAT:  # Format 1 has its hashes in the tag itself.
            file = fetch(self._client, found.run_id, f"{package['path']}.json", into)
            require_hashes(file.parent, {file.name: package["contents"]}, what, _REPLACE_CHAMPION)
            package.update(json.loads(file.read_bytes()))
        if package.get("name") != self.name or found.tags.get(self._key(DECISION_TAG)) != "passed":
            raise CannotPass(
                f"The alias {self.alias} names {what}, which did not come through the gate. "
                f"{_REPLACE_CHAMPION}"
            )
        folder = fetch(self._client, found.run_id, package["path"], into)
        # A file that was added later gets a hash that cannot match. MLflow adds some at the top.
        present = {
            file.relative_to(folder).as_posix(): "unknown"
            for file in folder.glob("*/**/*")
            if file.is_file() and "__pycache__" not in file.parts
        }
        require_hashes(folder, present | package["sha256"], what, _REPLACE_CHAMPION)
        return packaged_policy(folder, what)

    def promote(
        self, run: AuditedRun, candidate: ServedPolicy, champion: str | None, why: str
    ) -> str | None:
        """Register a policy if need be, give it the alias, and return its version number.

        `champion` is the version that the policy was compared with. If another gate has moved the
        alias since then, nothing is registered or moved, and None is returned. The text `why` goes
        in the version's description.
        """
        number = self._version_of(candidate)
        package = {} if number else self._upload(run, candidate)
        with self._locked():
            if self.champion() != champion:
                return None
            if number:
                self._add_to_description(number, why)
            else:
                number = self._add_version(run, candidate, package, why)
            if number != champion:
                self._client.set_registered_model_alias(self.name, self.alias, number)
        return number

    def _key(self, tag: str) -> str:
        """Return the key under which a model version stores the tag named `tag`.

        Unity Catalog forbids dots in tag keys, so there each dot becomes an underscore.
        """
        return tag.replace(".", "_") if self._is_unity_catalog else tag

    def _version_of(self, candidate: ServedPolicy) -> str | None:
        """Return the number of a model version that holds this policy unaltered, or None."""
        if self._registered_model() is None:
            return None
        query = f"name = '{self.name}'"
        if not self._is_unity_catalog:  # Unity Catalog searches by name alone, and gives no tags.
            query += f" AND tags.`{IDENTITY_TAG}` = '{candidate.identity}'"
        for found in self._client.search_model_versions(query):
            tags = self._client.get_model_version(self.name, found.version).tags
            if tags.get(self._key(IDENTITY_TAG)) == candidate.identity:
                with suppress(CannotPass):
                    self.fetch(str(found.version))
                    return str(found.version)
        return None

    def _upload(self, run: AuditedRun, candidate: ServedPolicy) -> dict[str, Any]:
        """Upload a policy as an MLflow model, and return the data to store under `PACKAGE_TAG`.

        That tag of a model version says where the model is stored. A tag has to be short, so the
        hashes of the model's files go into a file of their own.
        """
        folder = self._scratch / os.urandom(6).hex()
        path = f"gate/models/{folder.name}"
        model = folder / "model"
        save_model(candidate, model, folder)
        files = [file for file in sorted(model.rglob("*")) if file.is_file()]
        hashes = {file.relative_to(model).as_posix(): sha256(file) for file in files}
        contents = folder / f"{folder.name}.json"
        contents.write_text(json.dumps({"name": self.name, "sha256": hashes}), encoding="utf-8")
        self._client.log_artifacts(run.id, str(model), path)
        self._client.log_artifact(run.id, str(contents), "gate/models")
        return {"format": PACKAGE_FORMAT, "path": path, "contents": sha256(contents)}

    def _add_version(
        self, run: AuditedRun, candidate: ServedPolicy, package: dict[str, Any], why: str
    ) -> str:
        """Register the uploaded `package` as a new model version, and return its number."""
        self._create(self.name)
        values = {
            DECISION_TAG: "passed",
            IDENTITY_TAG: candidate.identity,
            PACKAGE_TAG: json.dumps(package),
        }
        tags = {self._key(key): value for key, value in values.items()}
        source = f"{run.run.info.artifact_uri}/{package['path']}"
        made = self._client.create_model_version(
            self.name, source, run.id, tags, description=why[:LONGEST_DESCRIPTION]
        )
        return str(made.version)

    def _add_to_description(self, number: str, why: str) -> None:
        """Append `why` to a version's description if it fits, keeping whatever the user wrote."""
        old = self._client.get_model_version(self.name, number).description or ""
        new = f"{old}\n\n{why}"
        if len(new) <= LONGEST_DESCRIPTION:
            self._client.update_model_version(self.name, number, new)

    def _registered_model(self) -> RegisteredModel | None:
        try:
            return self._client.get_registered_model(self.name)
        except MlflowException as error:
            if not is_missing(error):
                raise
            return None

    def _create(self, name: str) -> bool:
        """Create a registered model, and return False if one of that name exists already."""
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if not error.error_code.endswith("ALREADY_EXISTS"):
                raise
            return False
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold a lock, so that no other gate on any machine moves this model's aliases meanwhile.

        MLflow has no locks. So the lock is an empty registered model with an agreed name, which
        only one gate at a time can create.
        """
        suffix = "_gate_lock" if self._is_unity_catalog else ".gate-lock"
        lock = self.name + suffix
        holder = None
        since = time.monotonic()
        while not self._create(lock):
            created = holder
            with suppress(MlflowException):  # It may have been released, or be hidden from us.
                created = self._client.get_registered_model(lock).creation_timestamp
            if created != holder:
                holder = created
                since = time.monotonic()
            elif time.monotonic() - since > STALE_LOCK_SECONDS:
                self._break(lock)
                since = time.monotonic()
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            with suppress(MlflowException):
                self._client.delete_registered_model(lock)

    def _break(self, lock: str) -> None:
        """Delete the registered model that a killed gate has left behind as its lock."""
        try:
            self._client.delete_registered_model(lock)
        except MlflowException as error:
            if not is_missing(error):
                raise AuditError(
                    f"A gate that was killed left its lock, the registered model {lock!r}, and you "
                    f"may not delete it ({error.error_code}). Ask its owner or an administrator to."
                ) from None
