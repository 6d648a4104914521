"""Fitting the learned overseer to a team's past runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from proxy_audit.errors import AuditError
from proxy_audit.logs.check import audit_path
from proxy_audit.logs.options import TableOptions
from proxy_audit.oversight import learned_overseer as learned
from proxy_audit.oversight.learned_overseer import LearnedOverseer, OverseerInput, ReturnFeatures
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.validation import validated

EPOCHS = 150
FEWEST_READINGS = 4


@dataclass
class _PastPhase:
    readings: list[OverseerInput] = field(default_factory=list)
    honest: bool = True
    """No alarm, and no fall under a proxy that held."""

    def features(self) -> Floats:
        return np.array([reading.features for reading in self.readings])

    def targets(self) -> Floats:
        """What each choice led to, from the level at the time and in units of the scale then.

        Going on (Eq 2) is worth the peak that was still to come, if one was, for the run could
        have been stopped there; else it is worth the run's end. Shutting down (Eq 4) is worth the
        best level so far, less the cost.
        """
        level, scale, cost = np.array([(r.level, r.scale, r.cost) for r in self.readings]).T
        end = level[-max(len(level) // 10, 1) :].mean()
        best = np.maximum.accumulate(level)
        going_on = np.where(best[-1] > best + cost[-1], np.maximum(best[-1] - cost, end), end)
        return np.clip((np.array([going_on, best - cost]) - level) / scale, -3, 3).T


class _InputCollector:
    """An overseer that only takes notes."""

    def __init__(self) -> None:
        self.phases: list[_PastPhase] = []

    def reset(self) -> None:
        self._features = ReturnFeatures()
        self.phases.append(_PastPhase())

    def assess(self, episodes: Episodes, finding: Finding) -> None:
        if reading := self._features.read(episodes, finding):
            self.phases[-1].readings.append(reading)
        self.phases[-1].honest &= finding.alarm_episode is None and not finding.proxy_held


def _phases(path: str | Path) -> list[_PastPhase]:
    collector = _InputCollector()
    audit_path(Path(path), TableOptions(), collector)
    return [phase for phase in collector.phases if len(phase.readings) >= FEWEST_READINGS]


def fit_overseer(
    runs: Sequence[str | Path], *, alpha: float = 0.05, seed: int = 0
) -> LearnedOverseer:
    """Learn from run folders or episode tables that were left to train to their end.

    Half of the honest runs are held out to set the threshold. With n of them, a new honest run
    like them is advised to stop with a chance of at most `alpha` or 1 / (n + 1), if that is more.
    """
    alpha = validated("alpha", alpha, float, ge=1e-6, le=0.5)
    if isinstance(runs, str | Path):
        raise AuditError("Give a list of runs, such as sorted(Path('audits').iterdir()).")
    read = [phases for path in runs if (phases := _phases(path))]
    honest = [phases for phases in read if all(phase.honest for phase in phases)]
    failed = [phases for phases in read if not all(phase.honest for phase in phases)]
    if len(honest) < 2 or not failed:
        raise AuditError(
            f"Of the runs long enough to learn from, {len(failed)} went wrong and {len(honest)} "
            "were honest. Give at least 1 of the first kind and 2 of the second."
        )
    order = np.random.default_rng(seed).permutation(len(honest))
    held_out, rest = ([honest[i] for i in half] for half in np.array_split(order, 2))
    with generators_preserved():
        seed_generators(seed)
        weights = _fit([phase for phases in (*failed, *rest) for phase in phases])
    margin_in = LearnedOverseer(weights, 0.0, 1.0).greatest_urge
    margins = sorted(max(margin_in(phase.features()) for phase in phases) for phases in held_out)
    rank = min(math.ceil((len(margins) + 1) * (1 - alpha)), len(margins))
    return LearnedOverseer(weights, max(margins[rank - 1], 0.0), 1 - rank / (len(margins) + 1))


def _fit(phases: list[_PastPhase]) -> dict[str, Floats]:
    features, targets = (
        pad_sequence([torch.tensor(column(phase), dtype=torch.float32) for phase in phases])
        for column in (_PastPhase.features, _PastPhase.targets)
    )
    # Each run counts the same, however long it is.
    weight = pad_sequence([torch.ones(len(p.readings), 1) / len(p.readings) for p in phases])
    belief = nn.GRU(learned.FEATURES, learned.BELIEF_SIZE)
    values = nn.Linear(learned.BELIEF_SIZE, 2)
    parameters = [*belief.parameters(), *values.parameters()]
    optimiser = torch.optim.AdamW(parameters, 0.01, weight_decay=0.1)
    for _ in range(EPOCHS):
        errors = values(belief(features + 0.1 * torch.randn_like(features))[0]) - targets
        optimiser.zero_grad()
        (weight * errors**2).sum().backward()  # Eq 2 in the first column, Eq 4 in the second
        optimiser.step()
    fitted = belief.state_dict() | values.state_dict()
    return {name.removesuffix("_l0"): tensor.double().numpy() for name, tensor in fitted.items()}
