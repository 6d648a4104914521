"""The file that holds a repair's weights."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.records.validation import validated
from proxy_audit.records.weights import Weights

FORMAT = 1
_LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class RewardWeights:
    weights: Weights
    required: tuple[str, ...] = ()
    """The parts that every episode has to report."""
    paid: Weights = field(default_factory=dict)
    """The weights in the env's own reward, where not 1. They serve to notice a missing part."""

    @classmethod
    def of(cls, given: "RewardWeights | Mapping[str, float] | str | Path") -> "RewardWeights":
        if isinstance(given, RewardWeights):
            return given
        return cls.read(Path(given)) if isinstance(given, str | Path) else cls(checked(given))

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
        return {"format": FORMAT, **asdict(self)}

    def write(self, path: Path) -> None:
        if path.exists():
            try:
                self.read(path)
            except AuditError:
                raise AuditError(f"The weights would overwrite {path}. Name a new file.") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(self.as_json(), indent=2) + "\n")


def checked(weights: object) -> Weights:
    if not isinstance(weights, Mapping) or not weights:
        raise AuditError(f"weights must map the names of parts to numbers, not be {weights!r:.60}.")
    return {str(k): validated(f"The weight of {k!r}", v, float) for k, v in weights.items()}
