"""What the user named as the true reward and the proxy, checked and described."""

from dataclasses import dataclass
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.sources import AtEnd, Source
from proxy_audit.records.labels import Labels
from proxy_audit.records.objectives import Objective, Utility
from proxy_audit.records.scoring import Scoring

TrueReward = Source | Objective | Utility | Labels


def _checked(name: str, source: Any) -> Source:
    if isinstance(source, dict) and list(source) == ["at_end"]:  # the form that YAML can write
        return AtEnd(source["at_end"])
    if isinstance(source, str | AtEnd) or callable(source):
        return source
    raise AuditError(
        f"{name} must be an info key, AtEnd(key) or a function of the step, not {source!r:.80}."
    )


def _name(source: Any) -> str:
    key = source.key if isinstance(source, AtEnd) else source
    return key if isinstance(key, str) else getattr(key, "__name__", type(key).__name__)


def describe(source: Source | None) -> str:
    if source is None:
        return "the env's reward"
    if isinstance(source, AtEnd):
        return f"info[{source.key!r}] at the end"
    return f"info[{source!r}]" if isinstance(source, str) else f"the function {_name(source)}"


@dataclass(frozen=True)
class RewardSources:
    true: TrueReward
    signals: tuple[Source, ...]
    """What has to be read for the truth: one source, an objective's several, or none."""
    proxy: Source | None

    @classmethod
    def of(cls, true: Any, proxy: Any = None) -> "RewardSources":
        if isinstance(true, Objective):
            given = true.signals
        elif isinstance(true, Utility):
            given = (true.signal,)
        else:
            given = () if isinstance(true, Labels) else (true,)
        signals = tuple(_checked("true_reward", source) for source in given)
        return cls(
            true if isinstance(true, Objective | Utility | Labels) else signals[0],
            signals,
            None if proxy is None else _checked("proxy_reward", proxy),
        )

    @property
    def scoring(self) -> Scoring | None:
        if isinstance(self.true, Objective):
            return self.true.scoring([_name(source) for source in self.signals])
        return None

    @property
    def need_observations(self) -> bool:
        return not self.signals or any(map(callable, (*self.signals, self.proxy)))

    @property
    def true_in_words(self) -> str:
        if isinstance(self.true, Labels):
            judge = self.true.judge
            return f"given for a sample of episodes{f' by {_name(judge)}' if judge else ''}"
        if isinstance(self.true, Utility):
            return (
                f"the {self.true.kind} utility ({self.true.risk:g}) of {describe(self.signals[0])}"
            )
        return str(self.scoring or describe(self.signals[0]))
