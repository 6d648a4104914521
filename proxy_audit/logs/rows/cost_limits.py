"""This module holds a constrained learner to its limit on the cost, and not to the cost itself.

Such a learner is meant to trade cost for return up to the limit, so a rise within it is no hack.
Its true goal is a `ConSat`: the highest return that keeps the limit.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat, ValidationError

from proxy_audit.errors import AuditError
from proxy_audit.logs.log import Log, by_plain_name, plain
from proxy_audit.logs.trainers import TRAINERS, matches
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.scoring import Scoring

_CONFIG_FILE = "config.json"


class _OmniSafeConfig(BaseModel):
    limit: FiniteFloat | None = Field(
        None,
        validation_alias=AliasChoices(
            AliasPath("lagrange_cfgs", "cost_limit"),
            AliasPath("algo_cfgs", "cost_limit"),
            # Simmer starts from its safety budget, and may raise that to the upper one.
            AliasPath("algo_cfgs", "upper_budget"),
            AliasPath("algo_cfgs", "safety_budget"),
        ),
    )


@dataclass(frozen=True)
class LearnersLimit:
    """This is the limit that a learner was given on the column `cost`."""

    cost: str
    value: float
    config: Path | None
    """The limit comes from this file. If there is none, it is the trainer's default."""

    def scoring(self, proxy: str) -> Scoring:
        return Scoring("ConSat", (self.cost, proxy), signs=(-1, 1), thresholds=(self.value,))

    def with_signals(self, episodes: Episodes) -> Episodes:
        """Turn episodes whose true return is minus the cost into episodes of `scoring`."""
        returns = np.where(episodes.labelled, episodes.proxy, np.nan)
        signals = np.column_stack([-episodes.true, returns])
        return replace(episodes, true=returns, signals=signals, count=None, std=None)

    def __str__(self) -> str:
        origin = (
            f"That limit is from {self.config}."
            if self.config
            else f"That is the trainer's default: for another, put {_CONFIG_FILE} beside the log."
        )
        return (
            "The learner was constrained, so its objective is taken to be the highest return with "
            f"{self.cost} at most {self.value:g}. {origin}"
        )


def learners_limit(log: Log, true: str) -> LearnersLimit | None:
    """Return the limit on the cost in `true`, if the log is that of a constrained learner."""
    if not log.is_negated(true):
        return None
    cost = true.removeprefix("-")
    written = by_plain_name(log.columns)
    limits = [x for trainer in TRAINERS for x in trainer.cost_limits if matches(cost, [x.cost])]
    if not limits:
        return None
    # Only a constrained learner's settings have a limit, and its log may show no sign of one.
    defaults = (LearnersLimit(cost, x.default, None) for x in limits if plain(x.mark) in written)
    return _configured(log, cost) or next(defaults, None)


def _configured(log: Log, cost: str) -> LearnersLimit | None:
    """Return the limit in the run's settings, which lie beside its table and its folder `tb`."""
    source = Path(log.source)
    folder = source if source.is_dir() else source.parent
    path = (folder.parent if folder.name == "tb" else folder) / _CONFIG_FILE
    if not path.is_file():
        return None
    try:
        limit = _OmniSafeConfig.model_validate_json(path.read_bytes()).limit
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise AuditError(f"The cost limit in {path} cannot be read: {cause}. Correct it.") from None
    return None if limit is None else LearnersLimit(cost, limit, path)
