"""This module reads and writes addresses such as `experiments:/NAME?params.reward=dense`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from proxy_audit.errors import AuditError

RUN_PREFIX = "runs:/"
EXPERIMENT_PREFIX = "experiments:/"
_ESCAPES = str.maketrans({mark: f"%{ord(mark):02X}" for mark in "%?&="})

Labels = Mapping[str, str]
"""This holds a run's params and tags, under keys such as "params.reward" and "tags.team"."""


@dataclass(frozen=True)
class Selection:
    """A `Selection` names an experiment, and says which of its runs are wanted.

    The conditions are tested here and never sent to MLflow, whose filters cannot quote every text.
    """

    experiment: str
    """This is the experiment's name or its id."""
    wanted: Mapping[str, tuple[str, ...]]
    """A run is selected if each of these labels has one of the values that are listed for it."""

    @classmethod
    def parse(cls, uri: str) -> "Selection":
        experiment, mark, query = uri.removeprefix(EXPERIMENT_PREFIX).partition("?")
        if not experiment:
            raise AuditError(f"{uri} names no experiment. Write {EXPERIMENT_PREFIX}NAME.")
        wanted: dict[str, tuple[str, ...]] = {}
        # The parser of URL queries would read the plus in "1e+5" as a space.
        for condition in query.split("&") if mark else ():
            key, equals, value = map(unquote, condition.partition("="))
            if not (equals and key.startswith(("params.", "tags."))):
                raise AuditError(
                    f"{uri} has the condition {condition!r}. Write params.KEY=VALUE or "
                    "tags.KEY=VALUE. Within a name or a value, write ? as %3F and & as %26."
                )
            wanted[key] = (*wanted.get(key, ()), value)
        return cls(unquote(experiment), wanted)

    def selects(self, labels: Labels) -> bool:
        return all(labels.get(key) in values for key, values in self.wanted.items())

    def narrowed(self, key: str, value: str) -> "Selection":
        """Return the selection of those runs in which the label `key` has this one value."""
        return replace(self, wanted={**self.wanted, key: (value,)})

    def __str__(self) -> str:
        query = "&".join(
            f"{key.translate(_ESCAPES)}={value.translate(_ESCAPES)}"
            for key, values in self.wanted.items()
            for value in values
        )
        address = EXPERIMENT_PREFIX + self.experiment.translate(_ESCAPES)
        return f"{address}?{query}" if query else address
