"""This module reads and adds the versions of a registered MLflow model, and moves its alias."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from proxy_audit.adapters.sb3.portable.serving import PACKAGE_FORMAT
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_run import AuditedRun, fetch, require_hashes
from proxy_audit.gating.audited_training import ServedPolicy
from proxy_audit.gating.decision import CannotPass, Reading, RequirementChange
from proxy_audit.gating.earlier_versions import EarlierVersion, earlier_version
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.packaging import packaged_policy, save_model
from proxy_audit.gating.references import Reference, reading_tags, stored_reading
from proxy_audit.gating.requirement_tags import (
    LONGEST_DESCRIPTION,
    TRUTH_TAG,
    RequirementTags,
    described,
    has_met,
)
from proxy_audit.gating.requirements import Change, Plan, Requirement, Slot
from proxy_audit.journal.run_folder import sha256
from proxy_audit.tracking.dashboard import GATE_TAG
from proxy_audit.tracking.description import escaped
from proxy_audit.tracking.patience import time_to_upload
from proxy_audit.tracking.store import is_missing, registry_of

PACKAGE_TAG = "proxy_audit.package"
IDENTITY_TAG = "proxy_audit.sha256"
STALE_LOCK_SECONDS = 20.0
"""If a model's lock is held for this long, the gate that took it is assumed to have been killed."""
REFUSALS_LISTED = 5
_REFUSAL_OPENING = "Refused by the gate: "
_LOCK_POLL_SECONDS = 0.25
_MODEL_NAME = re.compile(r"[^/:@\"'\\]{1,200}")
_UNITY_CATALOG_NAME = re.compile(r"[^.\s]+\.[^.\s]+\.[^.\s]+")
_ALIAS = re.compile(r"(?i)(?!latest$|v\d+$)[\w-]{1,255}")
_REPLACE_CHAMPION = "Remove the alias, or gate under another one."


@dataclass(frozen=True)
class ModelState:
    """A `ModelState` is what a gate's decision depends on in the registry, read at one moment."""

    champion: str | None
    requirements: dict[Slot, Requirement]
    """These are the model's stored requirements, whose functions are not loaded."""
    aliased: frozenset[str]
    """These are the numbers of the versions that have any alias."""


@dataclass(frozen=True)
class Promotion:
    """A `Promotion` holds what the registry is to learn from a candidate's pass."""

    run: AuditedRun
    candidate: ServedPolicy
    truth: Signal
    plan: Plan
    description: str
    """This text goes in the description of the model version."""
    readings: dict[Requirement, Reading]
    """The model version keeps these, so that later gates can check their env."""


@contextmanager
def _unless_lost() -> Iterator[None]:
    """Leave the block if a run or a file that it needs is missing or altered."""
    try:
        with suppress(CannotPass):
            yield
    except MlflowException as error:
        if not is_missing(error):
            raise


def _with_refusal(description: str, line: str) -> str:
    """Return a model's description with one more refusal, and without the oldest ones."""
    paragraphs = list(filter(None, description.split("\n\n")))
    refusals = [each for each in paragraphs if each.startswith(_REFUSAL_OPENING)]
    others = [each for each in paragraphs if each not in refusals]
    refusals = [_REFUSAL_OPENING + line, *refusals][:REFUSALS_LISTED]
    for count in range(len(refusals), 0, -1):
        new = "\n\n".join([*others, *refusals[:count]])
        if len(new) <= LONGEST_DESCRIPTION:
            return new
    return description


class ModelRegistry:
    """This class manages one alias of one registered MLflow model.

    The version that has the alias is called the champion. The model's requirements are the same for
    all of its aliases.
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
        self._tags = RequirementTags(client, name, scratch)
        self._earlier: dict[str, EarlierVersion] = {}
        self.alias = alias.lower() if self._is_unity_catalog else alias

    def state(self) -> ModelState:
        model = self._registered_model()
        if model is None:
            return ModelState(None, {}, frozenset())
        # SQLite gives a version's number as an int, and a server as a str.
        aliases = {alias: str(number) for alias, number in model.aliases.items()}
        requirements = self._tags.read(model.tags)
        return ModelState(aliases.get(self.alias), requirements, frozenset(aliases.values()))

    def plan(self, state: ModelState, with_functions: bool = True) -> Plan:
        """Return the model's requirements, as a plan to which a gate may add its changes.

        The plan takes in the limits of every version with an alias that an earlier release
        promoted. Stored functions are loaded only if `with_functions` is true.
        """
        stored = list(state.requirements.values())
        if with_functions:
            stored = [replace(each, signal=self._tags.loaded(each.signal)) for each in stored]
        plan = Plan({each.slot: each for each in stored})
        for version in self._earlier_versions(state):
            for limit in version.limits:
                plan.tighten(limit, f"the ConSat of version {version.number}")
        return plan

    def truth_of(self, number: str) -> Signal:
        """Return the signal that the true reward of a version's run maximised."""
        version = self._version(number)
        if TRUTH_TAG in version.tags:
            return self._tags.truth_of(version)
        return self._earlier_version(version).truth

    def met_by(self, number: str, requirements: Iterable[Requirement]) -> list[Requirement]:
        """Return those of the requirements under which a version has passed the gate."""
        version = self._version(number)
        own_limits = () if TRUTH_TAG in version.tags else self._earlier_version(version).limits
        return [
            each
            for each in requirements
            if has_met(version.tags, each) or any(limit.implies(each) for limit in own_limits)
        ]

    def references(
        self, champion: str | None, requirements: Iterable[Requirement]
    ) -> dict[Requirement, Reference]:
        """Return what an earlier pass measured of each requirement's signal, where one did.

        The reading is the champion's, or else that of the newest intact version that has one.
        """
        wanted = list(requirements)
        found: dict[Requirement, Reference] = {}
        if not wanted or self._registered_model() is None:
            return found
        for number in self._champion_then_newest(champion):
            version = self._version(number)
            readings = {x: stored_reading(version, x) for x in wanted if x not in found}
            stored = {x: reading for x, reading in readings.items() if reading}
            if stored:
                with _unless_lost():
                    policy = self.fetch(number)
                    for requirement, reading in stored.items():
                        first = self._first_policy(version, reading)
                        found[requirement] = Reference(number, reading, policy, first)
            if len(found) == len(wanted):
                break
        return found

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
        if package.get("name") != self.name or found.tags.get(self._key(GATE_TAG)) != "passed":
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

    def tighten(self, changes: list[Change], run_id: str) -> tuple[RequirementChange, ...]:
        """Make changes that add or tighten requirements, and return the records of those made.

        A change is left out if another gate has meanwhile stored a requirement that is as strict.
        """
        if not changes:
            return ()
        self._tags.upload([change.subject.signal for change in changes], run_id)
        with self._locked():
            self._create(self.name)
            stored = self.state().requirements
            made = []
            for change in changes:
                now = replace(change, old=stored.get(change.subject.slot))
                is_made_already = now.old == now.new and change.old != change.new
                if now.is_tightening and not is_made_already:
                    made.append(self._tags.apply(now, run_id))
                    stored[now.subject.slot] = now.subject
        return tuple(made)

    def promote(
        self, promotion: Promotion, judged: ModelState
    ) -> tuple[str, tuple[RequirementChange, ...]] | None:
        """Register a policy if need be, give it the alias, and change the model's requirements.

        `judged` is the state that the policy was judged against. If another gate has moved the
        alias or changed a requirement since then, nothing is changed, and None is returned.
        Otherwise the result is the policy's version number and the records of the changes.
        """
        run = promotion.run
        changes = promotion.plan.changes
        earlier = self._earlier_versions(judged)
        number = self._version_of(promotion.candidate)
        package = {} if number else self._upload(run, promotion.candidate)
        signals = [promotion.truth, *(each.truth for each in earlier)]
        signals += [change.new.signal for change in changes if change.new]
        self._tags.upload(signals, run.id)
        told = [f"Requirement {escaped(str(described(change, run.id)))}." for change in changes]
        why = " ".join([promotion.description, *told])
        with self._locked():
            state = self.state()
            if state.champion != judged.champion or state.requirements != judged.requirements:
                return None
            self._create(self.name)
            # Loosening comes last, so that a kill at any point leaves the stricter requirement.
            made = [self._tags.apply(each, run.id) for each in changes if each.is_tightening]
            for version in earlier:
                self._note_met(version.number, version.limits, version.truth)
            if number:
                self._note_met(number, promotion.plan.requirements.values(), promotion.truth)
                for key, value in reading_tags(promotion.readings).items():
                    self._client.set_model_version_tag(self.name, number, key, value)
                self._add_to_description(number, why)
            else:
                number = self._add_version(promotion, package, why)
            if number != judged.champion:
                self._client.set_registered_model_alias(self.name, self.alias, number)
            made += [self._tags.apply(each, run.id) for each in changes if not each.is_tightening]
        return number, tuple(made)

    def note_refusal(self, line: str) -> None:
        """List a refusal in the description of the model, if there is such a model yet.

        The decision stands whether or not this user may edit the description.
        """
        with suppress(MlflowException):
            if self._registered_model() is None:
                return
            with self._locked():
                old = self._client.get_registered_model(self.name).description or ""
                self._client.update_registered_model(self.name, _with_refusal(old, line))

    def _champion_then_newest(self, champion: str | None) -> Iterator[str]:
        """Yield the number of the champion, and then those of the other versions, newest first."""
        if champion:
            yield champion
        versions = self._client.search_model_versions(f"name = '{self.name}'")
        others = {str(each.version) for each in versions} - {champion}
        yield from sorted(others, key=int, reverse=True)

    def _first_policy(self, version: ModelVersion, reading: Reading) -> ServedPolicy | None:
        """Return the first policy that a version's reading names, if its run still has it."""
        with _unless_lost():
            scratch = self._scratch / f"run-of-v{version.version}"
            run = AuditedRun(self._client, self._client.get_run(version.run_id), scratch)
            run.load_manifest()
            return run.policy_with(reading.first_policy)
        return None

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
        with time_to_upload():
            self._client.log_artifacts(run.id, str(model), path)
        self._client.log_artifact(run.id, str(contents), "gate/models")
        return {"format": PACKAGE_FORMAT, "path": path, "contents": sha256(contents)}

    def _add_version(self, promotion: Promotion, package: dict[str, Any], why: str) -> str:
        """Register the uploaded `package` as a new model version, and return its number."""
        run = promotion.run
        values = {
            GATE_TAG: "passed",
            IDENTITY_TAG: promotion.candidate.identity,
            PACKAGE_TAG: json.dumps(package),
        }
        tags = {self._key(key): value for key, value in values.items()}
        tags.update(
            self._tags.for_version({}, promotion.plan.requirements.values(), promotion.truth)
        )
        tags.update(reading_tags(promotion.readings))
        source = f"{run.run.info.artifact_uri}/{package['path']}"
        made = self._client.create_model_version(
            self.name, source, run.id, tags, description=why[:LONGEST_DESCRIPTION]
        )
        return str(made.version)

    def _note_met(self, number: str, met: Iterable[Requirement], truth: Signal) -> None:
        """Tag an existing version with the requirements that it has met, and with its truth."""
        for key, value in self._tags.for_version(self._version(number).tags, met, truth).items():
            self._client.set_model_version_tag(self.name, number, key, value)

    def _earlier_versions(self, state: ModelState) -> list[EarlierVersion]:
        """Return the versions with an alias whose requirements no gate has yet stored."""
        found = []
        for number in sorted(state.aliased):
            version = self._version(number)
            has_passed = version.tags.get(self._key(GATE_TAG)) == "passed"
            if has_passed and TRUTH_TAG not in version.tags:
                found.append(self._earlier_version(version))
        return found

    def _earlier_version(self, version: ModelVersion) -> EarlierVersion:
        number = str(version.version)
        if number not in self._earlier:
            self._earlier[number] = earlier_version(self._client, version, self._scratch)
        return self._earlier[number]

    def _version(self, number: str) -> ModelVersion:
        return self._client.get_model_version(self.name, number)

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
        """Hold a lock, so that no other gate on any machine changes this model meanwhile.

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
