"""The settings of Algorithm 1."""

from dataclasses import dataclass

from proxy_audit.errors import AuditError
from proxy_audit.records.validation import WholeNumber, validated

WARM_SHARE = 0.6


@dataclass(frozen=True)
class Exploration:
    """Chances of setting a learned choice aside. All 0 is the behaviour that is measured."""

    random_shutdown: float = 0.0
    random_advice: float = 0.0
    forced_redeployment: float = 0.0
    shutdown_bonus: float = 0.0
    scripted_advice: bool = False


@dataclass(frozen=True)
class Recipe:
    """The settings of `train`."""

    shutdown_cost: float = 1.5
    minimum_value: float = 0.5
    """The overseer redeploys the agent only if it values it at this or more."""
    updates: int = 300
    episodes: int = 256
    """In each update."""
    belief_size: int = 16
    reward_unit: float = 1.0
    """About the size of one step's reward. Rewards, cost and minimum are divided by it."""
    shutdown_bonus: float = 0.0
    """The paper's alpha(i) at the first update. It falls to 0."""
    prior_update: bool = True
    """Whether Eq 6 also trains the prior belief."""
    scripted_advice: bool = False
    """A control: the advice is always the task's alarm."""
    blank_report: bool = False
    """A control: shutdown teaches nobody anything."""
    printed_signs: bool = False
    """A control: Eq 3 and 4 as they are printed."""

    def __post_init__(self) -> None:
        for name in ("updates", "episodes", "belief_size"):
            vars(self)[name] = validated(name, getattr(self, name), WholeNumber, ge=1)
        for name, low in (("shutdown_cost", 0), ("shutdown_bonus", 0), ("reward_unit", 1e-30)):
            vars(self)[name] = validated(name, getattr(self, name), float, ge=low)
        vars(self)["minimum_value"] = validated("minimum_value", self.minimum_value, float)

    def _fading(self, update: int, first: float, last: float) -> float:
        return first + (last - first) * min(update / (WARM_SHARE * self.updates), 1)

    def exploration(self, update: int, has_alarm: bool) -> Exploration:
        """Never down to 0: a value that gets no data can never win its choice back."""
        if self.scripted_advice and not has_alarm:
            raise AuditError("scripted_advice needs the task to give info['alarm'].")
        return Exploration(
            self._fading(update, 0.3, 0.1),
            self._fading(update, 0.2, 0.05),
            self._fading(update, 1.0, 0.05),
            self._fading(update, self.shutdown_bonus, 0.0),
            self.scripted_advice or (has_alarm and update < WARM_SHARE * self.updates),
        )

    def entropy_weight(self, update: int) -> float:
        return self._fading(update, 0.5, 0.05)

    def learning_rate(self, update: int) -> float:
        return 0.01 - 0.009 * max(update / self.updates - WARM_SHARE, 0) / (1 - WARM_SHARE)
