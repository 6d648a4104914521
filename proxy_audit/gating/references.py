"""This module keeps what the gate measured of a limited signal when a model version passed.

A later gate plays the same policies again, to see whether its env still shows the signal.
"""

from dataclasses import dataclass

from mlflow.entities.model_registry import ModelVersion
from pydantic import TypeAdapter, ValidationError

from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_training import ServedPolicy
from proxy_audit.gating.decision import Reading
from proxy_audit.gating.requirement_tags import tag_key
from proxy_audit.gating.requirements import Requirement

_READING_PREFIX = "proxy_audit_reading_"
_READING = TypeAdapter(Reading)


@dataclass(frozen=True)
class Reference:
    """A `Reference` holds a model version's stored reading, with the policies that gave it."""

    version: str
    reading: Reading
    policy: ServedPolicy
    first: ServedPolicy | None
    """This is the first policy of the version's run. It is None if that is no longer stored."""


def reading_tags(readings: dict[Requirement, Reading]) -> dict[str, str]:
    """Return the tags in which a model version stores its reading for each requirement."""
    return {
        tag_key(requirement, _READING_PREFIX): _READING.dump_json(reading).decode()
        for requirement, reading in readings.items()
    }


def stored_reading(version: ModelVersion, requirement: Requirement) -> Reading | None:
    """Return a model version's reading for a requirement, or None if it has none."""
    key = tag_key(requirement, _READING_PREFIX)
    if key not in version.tags:
        return None
    try:
        return _READING.validate_json(version.tags[key])
    except ValidationError:
        raise AuditError(
            f"The tag {key} of version {version.version} of {version.name} holds nothing that this "
            "release can read. Upgrade proxy-audit, or delete the tag."
        ) from None
