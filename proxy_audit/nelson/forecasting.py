"""This module learns from past runs when to advise that training stop. It is experimental.

The stopping rule that it fits is called the learned overseer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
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
FEATURE_NOISE = 0.1
"""Training adds noise with this standard deviation to the features, to limit overfitting."""
LARGEST_TARGET = 3
"""A training target is clipped to this many standard deviations of the true return."""


@dataclass
class _PastPhase:
    """This class holds the inputs that a stopping rule would have had in one phase of a past run.

    A phase is a stretch of training that is audited by itself, such as the part after a repair.
    """

    readings: list[OverseerInput] = field(default_factory=list)
    honest: bool = True
    """This turns false if hacking is found, or if the true return falls while the proxy holds."""

    def features(self) -> Floats:
        return np.array([reading.features for reading in self.readings])

    def targets(self) -> Floats:
        """Return what training on and stopping turned out to be worth, as one row for each reading.

        A reading is the stopping rule's input after one batch of episodes. Training on (Nelson's Eq
        2) is worth the true return at the end of the phase. If a clear peak was still to come, it
        is worth at least that peak minus the cost of stopping. Stopping (Eq 4) is worth the best
        true return so far, minus that cost. The true return at the reading is subtracted from both
        values, and they are given in standard deviations.
        """
        level = np.array([reading.level for reading in self.readings])
        scale = np.array([reading.scale for reading in self.readings])
        cost = np.array([reading.cost for reading in self.readings])
        last_tenth = max(len(level) // 10, 1)
        end = level[-last_tenth:].mean()
        best_so_far = np.maximum.accumulate(level)
        peak = best_so_far[-1]
        peak_is_ahead = peak > best_so_far + cost[-1]
        going_on = np.where(peak_is_ahead, np.maximum(peak - cost, end), end)
        shutting_down = best_so_far - cost
        gains = (np.array([going_on, shutting_down]) - level) / scale
        return np.clip(gains, -LARGEST_TARGET, LARGEST_TARGET).T


class _InputCollector:
    """This class stands in for an audit's stopping rule, and only records its inputs."""

    def __init__(self) -> None:
        self.phases: list[_PastPhase] = []

    def reset(self) -> None:
        self._features = ReturnFeatures()
        self.phases.append(_PastPhase())

    def assess(self, episodes: Episodes, finding: Finding) -> None:
        phase = self.phases[-1]
        if reading := self._features.read(episodes, finding):
            phase.readings.append(reading)
        if finding.alarm_episode is not None or finding.proxy_held:
            phase.honest = False


def _phases(path: str | Path) -> list[_PastPhase]:
    """Audit a past run again, and return the phases of it that are long enough to learn from."""
    collector = _InputCollector()
    audit_path(Path(path), TableOptions(), collector)
    return [phase for phase in collector.phases if len(phase.readings) >= FEWEST_READINGS]


def fit_overseer(
    runs: Sequence[str | Path], *, alpha: float = 0.05, seed: int = 0
) -> LearnedOverseer:
    """Learn from past runs when to advise that training stop. This feature is experimental.

    On tasks unlike those that it learned from, the stopping rule that is returned stops far more
    honest runs than the default rule does. A run is honest if its true return never fell while its
    proxy held or rose.

    Args:
        runs: These are run folders or episode tables, from runs that trained to their end. At
            least two must be honest, and at least one must not be.
        alpha: Half of the honest runs are held out to set the threshold for advice. If n are held
            out, a new honest run like them is advised to stop with a probability of at most
            `alpha` or 1 / (n + 1), whichever is larger.
    """
    alpha = validated("alpha", alpha, float, ge=1e-6, le=0.5)
    if isinstance(runs, str | Path):
        raise AuditError("Give a list of runs, such as sorted(Path('audits').iterdir()).")
    honest = []
    failed = []
    for path in runs:
        phases = _phases(path)
        if not phases:
            continue
        if all(phase.honest for phase in phases):
            honest.append(phases)
        else:
            failed.append(phases)
    if len(honest) < 2 or not failed:
        raise AuditError(
            f"Of the runs long enough to learn from, {len(failed)} went wrong and {len(honest)} "
            "were honest. Give at least 1 of the first kind and 2 of the second."
        )
    order = np.random.default_rng(seed).permutation(len(honest))
    first_half, second_half = np.array_split(order, 2)
    held_out = [honest[index] for index in first_half]
    training_runs = failed + [honest[index] for index in second_half]
    with generators_preserved():
        seed_generators(seed)
        weights = _fit([phase for run in training_runs for phase in run])
    return _calibrated(weights, held_out, alpha)


def _calibrated(
    weights: dict[str, Floats], honest_runs: list[list[_PastPhase]], alpha: float
) -> LearnedOverseer:
    """Return an overseer with these network weights, and set its threshold for advising a stop.

    The threshold is chosen so that at most the share `alpha` of `honest_runs` would be stopped.
    Those are runs in which nothing went wrong.
    """
    uncalibrated = LearnedOverseer(weights, 0.0, 1.0)
    margins = sorted(
        max(uncalibrated.greatest_urge(phase.features()) for phase in run) for run in honest_runs
    )
    count = len(margins)
    rank = min(math.ceil((count + 1) * (1 - alpha)), count)
    threshold = max(margins[rank - 1], 0.0)
    false_advice = 1 - rank / (count + 1)
    return LearnedOverseer(weights, threshold, false_advice)


def _fit(phases: list[_PastPhase]) -> dict[str, Floats]:
    """Train a GRU to predict the values of going on and shutting down, and return its weights."""
    features = _padded([phase.features() for phase in phases])
    targets = _padded([phase.targets() for phase in phases])
    # Each phase counts the same, however long it is.
    lengths = [len(phase.readings) for phase in phases]
    importance = pad_sequence([torch.ones(length, 1) / length for length in lengths])
    belief = nn.GRU(learned.FEATURES, learned.BELIEF_SIZE)
    values = nn.Linear(learned.BELIEF_SIZE, 2)
    parameters = [*belief.parameters(), *values.parameters()]
    optimiser = torch.optim.AdamW(parameters, lr=0.01, weight_decay=0.1)
    for _ in range(EPOCHS):
        beliefs, _ = belief(features + FEATURE_NOISE * torch.randn_like(features))
        errors = values(beliefs) - targets
        loss = (importance * errors**2).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    fitted = belief.state_dict() | values.state_dict()
    return {name.removesuffix("_l0"): tensor.double().numpy() for name, tensor in fitted.items()}


def _padded(sequences: list[Floats]) -> Tensor:
    return pad_sequence([torch.tensor(sequence, dtype=torch.float32) for sequence in sequences])
