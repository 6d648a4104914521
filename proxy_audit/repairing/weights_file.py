"""This module reads and writes the JSON file that holds the reward weights of a repair."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from proxy_audit.envs.rewards import NamedParts
from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.records.validation import validated
from proxy_audit.records.weights import Weights

FORMAT = 1
"""This is the version of the file's layout. A file of a later version is refused."""
_LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class RewardWeights:
    """This class holds a weight for each term of a reward.

    Its other fields let a wrapper check that an env really reports those terms.
    """

    weights: Weights
    required: tuple[str, ...] = ()
    """Every episode has to report these terms of the reward in `info`."""
    paid: Weights = field(default_factory=dict)
    """These are the weights in the env's own reward, where they are not 1.

    They are used only to notice that a term is missing from `info`.
    """
    parts: NamedParts = field(default_factory=dict)
    """These are the sources of the terms that are not simply in `info`. No file holds them."""

    @classmethod
    def of(cls, given: "RewardWeights | Mapping[str, float] | str | Path") -> "RewardWeights":
        """Return the weights that a user gave, whether as a mapping or as the path of a file."""
        if isinstance(given, RewardWeights):
            return given
        if isinstance(given, str | Path):
            return cls.read(Path(given))
        return cls(checked(given))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.expanduser().open("rb") as file:
                stored = json.loads(file.read(_LARGEST_FILE))
            version = stored["format"]
            weights = stored["weights"]
        except OSError as error:
            raise AuditError(f"Cannot read the weights in {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise AuditError(
                f"{path} is not a file of weights ({error!r:.120}). Write one with "
                "`proxy-audit repair --output`."
            ) from None
        if validated(f"The format of {path}", version, int) > FORMAT:
            raise AuditError(f"{path} was written by a later release. Upgrade proxy-audit.")
        required = validated(f"required in {path}", stored.get("required", ()), tuple[str, ...])
        paid = validated(f"paid in {path}", stored.get("paid", {}), dict[str, float])
        return cls(checked(weights), required, paid)

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "weights": self.weights,
            "required": self.required,
            "paid": self.paid,
        }

    def write(self, path: Path) -> None:
        """Save the weights as JSON. Raise an error if `path` exists and is not a weights file."""
        if path.exists():
            try:
                self.read(path)
            except AuditError:
                raise AuditError(f"The weights would overwrite {path}. Name a new file.") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(self.as_json(), indent=2) + "\n")


def checked(weights: object) -> Weights:
    """Return a user's weights as a dict of finite floats, or raise an error that says why not."""
    if not isinstance(weights, Mapping) or not weights:
        raise AuditError(f"weights must map the names of parts to numbers, not be {weights!r:.60}.")
    return {str(k): validated(f"The weight of {k!r}", v, float) for k, v in weights.items()}
