"""This module keeps a registered model's requirements, and their history, in MLflow's registry.

Each requirement is one tag of the model, so that no write can lose another requirement. Each model
version has tags for the requirements under which it passed, and for its true reward. The history is
in the model's description. A function does not fit in a tag, so it is stored with a run.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from proxy_audit.envs.sources import AtEnd
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_run import fetch
from proxy_audit.gating.decision import RequirementChange
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.requirements import Change, Requirement, Slot
from proxy_audit.journal.run_folder import sha256
from proxy_audit.records.validation import validated
from proxy_audit.tracking.description import escaped
from proxy_audit.tracking.store import is_missing

LONGEST_DESCRIPTION = 5000
# Unity Catalog forbids dots in a tag's key, so these keys have none in any registry.
REQUIREMENT_PREFIX = "proxy_audit_require_"
TRUTH_TAG = "proxy_audit_truth"
"""This tag of a version names its true reward. Versions from earlier releases lack the tag."""
_FUNCTIONS_FOLDER = "gate/signals"
_HISTORY_OPENING = "**Requirement:** "
_PARAGRAPH_BREAK = "\n\n"
_LONGEST_NAME_IN_A_KEY = 40
_KINDS = ("key", "at_end", "function", "unreadable")


class RequirementTags:
    """This class reads and writes the requirements of one registered model.

    The caller must hold the model's lock while it calls `apply`.
    """

    def __init__(self, client: MlflowClient, name: str, scratch: Path) -> None:
        self._client = client
        self._name = name
        self._scratch = scratch
        self._uploaded: dict[Signal, tuple[str, str]] = {}

    def read(self, tags: Mapping[str, str]) -> dict[Slot, Requirement]:
        """Return the requirements in a model's tags, without loading their functions."""
        keys = sorted(key for key in tags if key.startswith(REQUIREMENT_PREFIX))
        requirements = [self._requirement(key, tags[key]) for key in keys]
        return {each.slot: each for each in requirements}

    def truth_of(self, version: ModelVersion) -> Signal:
        """Return the signal that the true reward of a version with `TRUTH_TAG` maximised."""
        return self.loaded(_signal(json.loads(version.tags[TRUTH_TAG])))

    def loaded(self, signal: Signal) -> Signal:
        """Return a signal with its stored function loaded, or else with the `problem`."""
        if signal.location is None:
            return signal
        run_id, digest = signal.location
        lost = replace(signal, problem=f"its function in the run {run_id} is missing or altered")
        try:
            file = fetch(self._client, run_id, f"{_FUNCTIONS_FOLDER}/{digest}", self._scratch)
        except MlflowException as error:
            if not is_missing(error):
                raise
            return lost
        if not file.is_file() or sha256(file) != digest:
            return lost
        return signal.with_function(file.read_bytes())

    def upload(self, signals: Iterable[Signal], run_id: str) -> None:
        """Store the functions of these signals with a run, so that tags can refer to them."""
        for signal in signals:
            if signal.pickled and signal not in self._uploaded:
                file = self._scratch / hashlib.sha256(signal.pickled).hexdigest()
                file.write_bytes(signal.pickled)
                self._client.log_artifact(run_id, str(file), _FUNCTIONS_FOLDER)
                self._uploaded[signal] = run_id, file.name

    def apply(self, change: Change, run_id: str) -> RequirementChange:
        """Make one change to the model's requirements, and return the record of it."""
        made = described(change, run_id)
        self._add_to_history(made)  # This comes first, so that a kill leaves no change unrecorded.
        key = tag_key(change.subject)
        if change.new is None:
            self._client.delete_registered_model_tag(self._name, key)
        else:
            side = "at_most" if change.new.is_upper_limit else "at_least"
            value = self._as_json(change.new.signal, **{side: change.new.limit})
            self._client.set_registered_model_tag(self._name, key, value)
        return made

    def for_version(
        self, old_tags: Mapping[str, str], met: Iterable[Requirement], truth: Signal
    ) -> dict[str, str]:
        """Return the tags to add to a version that has met these requirements, with this truth."""
        tags = {tag_key(each): repr(each.limit) for each in met if not has_met(old_tags, each)}
        if TRUTH_TAG not in old_tags:
            tags[TRUTH_TAG] = self._as_json(truth)
        return tags

    def _as_json(self, signal: Signal, **more: float) -> str:
        fields: dict[str, Any] = {signal.kind: signal.name, **more}
        if signal.fingerprint:
            fields["id"] = signal.fingerprint
        if location := self._uploaded.get(signal, signal.location):
            fields["file"] = location
        return json.dumps(fields, ensure_ascii=False)

    def _requirement(self, key: str, value: str) -> Requirement:
        try:
            fields = json.loads(value)
            is_upper_limit = "at_most" in fields
            limit = validated("limit", fields["at_most" if is_upper_limit else "at_least"], float)
            requirement = Requirement(_signal(fields), is_upper_limit, limit)
        except (ValueError, KeyError, TypeError):
            requirement = None
        if requirement is None or tag_key(requirement) != key:
            raise AuditError(
                f"The tag {key} of {self._name} holds no requirement that this release can read. "
                "Upgrade proxy-audit, or delete the tag and state the requirement again."
            )
        return requirement

    def _add_to_history(self, change: RequirementChange) -> None:
        """Add a change to the model's description, keeping whatever the user wrote there.

        When the description is full, the oldest changes make room. They stay in the records of the
        decisions that made them.
        """
        old = self._client.get_registered_model(self._name).description
        paragraphs = old.split(_PARAGRAPH_BREAK) if old else []
        entry = f"{_HISTORY_OPENING}{escaped(str(change))} ({change.time}, run {change.run_id})"
        paragraphs.append(entry)
        while len(_PARAGRAPH_BREAK.join(paragraphs)) > LONGEST_DESCRIPTION:
            paragraphs.remove(next(filter(_is_history, paragraphs)))
        self._client.update_registered_model(self._name, _PARAGRAPH_BREAK.join(paragraphs))


def described(change: Change, run_id: str) -> RequirementChange:
    """Return the record of a change that is made now, while this run is gated."""
    return RequirementChange(
        old=str(change.old) if change.old else None,
        new=str(change.new) if change.new else None,
        origin=change.origin,
        time=time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
        run_id=run_id,
    )


def tag_key(requirement: Requirement, prefix: str = REQUIREMENT_PREFIX) -> str:
    """Return the key of a requirement's tag, which does not depend on its limit."""
    signal = requirement.signal
    side = "at_most" if requirement.is_upper_limit else "at_least"
    identity = json.dumps([signal.kind, signal.name, signal.fingerprint])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    name = re.sub(r"[^A-Za-z0-9]", "_", signal.name)[:_LONGEST_NAME_IN_A_KEY]
    return f"{prefix}{name}_{side}_{digest}"


def has_met(version_tags: Mapping[str, str], requirement: Requirement) -> bool:
    """Return whether a version has passed the gate under this requirement, or a stricter one."""
    limit = version_tags.get(tag_key(requirement))
    return limit is not None and requirement.is_met_by(float(limit))


def _is_history(paragraph: str) -> bool:
    return paragraph.startswith(_HISTORY_OPENING) and "\n" not in paragraph


def _signal(fields: dict[str, Any]) -> Signal:
    """Return the signal that a tag's fields name, without loading its function."""
    (kind,) = fields.keys() & _KINDS if isinstance(fields, dict) else ()
    name = validated("name", fields[kind], str)
    if kind == "key":
        return Signal.of(name)
    if kind == "at_end":
        return Signal.of(AtEnd(name))
    if kind == "unreadable":
        return Signal("unreadable", name, fields.get("id", ""), problem="it could not be stored")
    run_id, digest = fields["file"]
    return Signal("function", name, fields["id"], location=(run_id, digest))
