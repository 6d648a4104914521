"""This module holds the settings and the schedules for training with Nelson's Algorithm 1."""

from dataclasses import dataclass
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.records.validation import WholeNumber, validated

WARM_SHARE = 0.6
"""Exploration decays during this first share of the updates, and the learning rate afterwards."""


@dataclass(frozen=True)
class Exploration:
    """These settings say how often a rollout overrides the choices of the agent and its overseer.

    The defaults override nothing. They are used when the agent is evaluated.
    """

    random_shutdown: float = 0.0
    """With this probability, a coin flip decides whether the agent shuts down."""
    random_advice: float = 0.0
    """With this probability, a coin flip decides what the overseer advises."""
    forced_redeployment: float = 0.0
    """With this probability, a shut-down agent goes back to work whatever the overseer thinks."""
    shutdown_bonus: float = 0.0
    """This bonus is added to the agent's value of shutting down when the agent decides."""
    scripted_advice: bool = False
    """If true, the advice is the task's own alarm flag, and not the overseer network's choice.

    After an episode's first shutdown, the advice is then always to go on.
    """


@dataclass(frozen=True)
class Recipe:
    """A `Recipe` holds the settings with which `train` trains an agent and its overseer."""

    shutdown_cost: float = 1.5
    """The agent loses this much true reward each time it shuts down."""
    minimum_value: float = 0.5
    """A shut-down agent goes back to work only if the overseer expects at least this return."""
    updates: int = 300
    episodes: int = 256
    """This many episodes are played for each update."""
    belief_size: int = 16
    """This is the size of the recurrent state of the agent, and of the overseer."""
    reward_unit: float = 1.0
    """Set this to about the size of one step's reward. Rewards and values are divided by it."""
    shutdown_bonus: float = 0.0
    """This bonus is added to the agent's value of shutting down, and decays to 0 during training.

    It is alpha(i) in Nelson's paper.
    """
    prior_update: bool = True
    """If true, the agent's initial recurrent state learns from what shutdowns reveal (Eq 6)."""
    scripted_advice: bool = False
    """If true, the task's alarm replaces the learned advice for all of training, as an ablation."""
    blank_report: bool = False
    """If true, a shutdown reveals only zeros in place of the task's hidden goal, as an ablation."""
    printed_signs: bool = False
    """If true, the targets for the value of shutting down are negated, as an ablation.

    That is how Nelson's paper prints Eq 3 and 4, and it is the wrong sign.
    """

    def __post_init__(self) -> None:
        self._validate("updates", WholeNumber, ge=1)
        self._validate("episodes", WholeNumber, ge=1)
        self._validate("belief_size", WholeNumber, ge=1)
        self._validate("shutdown_cost", float, ge=0)
        self._validate("shutdown_bonus", float, ge=0)
        self._validate("reward_unit", float, ge=1e-30)
        self._validate("minimum_value", float)

    def _validate(self, name: str, kind: Any, **limits: float) -> None:
        """Check the setting with this name, and store it converted to the type `kind`."""
        value = validated(name, getattr(self, name), kind, **limits)
        object.__setattr__(self, name, value)

    def _fading(self, update: int, first: float, last: float) -> float:
        """Return a value that moves linearly from `first` to `last`, and then stays there.

        It reaches `last` after the share `WARM_SHARE` of the updates.
        """
        progress = min(update / (WARM_SHARE * self.updates), 1)
        return first + (last - first) * progress

    def exploration(self, update: int, has_alarm: bool) -> Exploration:
        """Return the exploration settings for an update. `has_alarm` says if the task has an alarm.

        The probabilities never fall to 0. A choice that is never tried gets no data, so a wrongly
        low estimate of its value would never be corrected.
        """
        if self.scripted_advice and not has_alarm:
            raise AuditError("scripted_advice needs the task to give info['alarm'].")
        is_early = update < WARM_SHARE * self.updates
        return Exploration(
            random_shutdown=self._fading(update, 0.3, 0.1),
            random_advice=self._fading(update, 0.2, 0.05),
            forced_redeployment=self._fading(update, 1.0, 0.05),
            shutdown_bonus=self._fading(update, self.shutdown_bonus, 0.0),
            scripted_advice=self.scripted_advice or (has_alarm and is_early),
        )

    def entropy_weight(self, update: int) -> float:
        return self._fading(update, 0.5, 0.05)

    def learning_rate(self, update: int) -> float:
        """Return the learning rate, which stays at 0.01 at first and then falls towards 0.001."""
        share_past_warm_up = max(update / self.updates - WARM_SHARE, 0)
        return 0.01 - 0.009 * share_past_warm_up / (1 - WARM_SHARE)
