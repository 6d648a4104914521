"""What the user named as the true reward and the proxy, checked, described and stored."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from proxy_audit.envs.sources import AtEnd, Source
from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import SOURCE_FILE, sha256
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import Labels
from proxy_audit.records.names import cost_warning
from proxy_audit.records.objectives import Objective, Utility
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.validation import validated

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
    parts: tuple[str, ...] = ()
    """The keys of the proxy's parts, or patterns for them."""

    @classmethod
    def of(cls, true: Any, proxy: Any = None, parts: Any = ()) -> "RewardSources":
        if isinstance(true, Objective):
            given = true.signals
        elif isinstance(true, Utility):
            given = (true.signal,)
        else:
            given = () if isinstance(true, Labels) else (true,)
        signals = tuple(_checked("true_reward", source) for source in given)
        true = true if isinstance(true, Objective | Utility | Labels) else signals[0]
        proxy = None if proxy is None else _checked("proxy_reward", proxy)
        parts = (parts,) if isinstance(parts, str) else parts or ()
        return cls(true, signals, proxy, validated("proxy_parts", parts, tuple[str, ...]))

    def cost_warnings(self) -> list[str]:
        signs = self.scoring.signs if self.scoring else [1.0] * len(self.signals)
        warnings = []
        for source, sign in zip(self.signals, signs, strict=True):
            if sign > 0 and not callable(source):
                negated = repr(f"-{_name(source)}")
                negated = f"AtEnd({negated})" if isinstance(source, AtEnd) else negated
                warnings.append(cost_warning(_name(source), negated))
        return [warning for warning in warnings if warning]

    @property
    def labels(self) -> Labels | None:
        return self.true if isinstance(self.true, Labels) else None

    @property
    def scoring(self) -> Scoring | None:
        if isinstance(self.true, Objective):
            return self.true.scoring([_name(source) for source in self.signals])
        return None

    @property
    def need_observations(self) -> bool:
        return not self.signals or any(map(callable, (*self.signals, self.proxy)))

    @property
    def proxy_in_words(self) -> str:
        return describe(self.proxy)

    @property
    def true_in_words(self) -> str:
        if isinstance(self.true, Labels):
            judge = self.true.judge
            return f"given for a sample of episodes{f' by {_name(judge)}' if judge else ''}"
        if isinstance(self.true, Utility):
            source = describe(self.signals[0])
            return f"the {self.true.kind} utility ({self.true.risk:g}) of {source}"
        return str(self.scoring or describe(self.signals[0]))


def store_true_reward(source: TrueReward, run_dir: Path) -> Event | None:
    """Keys are described in JSON. Anything else is pickled beside the journal, if it can be."""
    if isinstance(source, str):
        return {"key": source}
    if isinstance(source, AtEnd):
        return {"at_end": source.key}
    try:
        (run_dir / SOURCE_FILE).write_bytes(cloudpickle.dumps(source))
    except Exception:  # the gate will ask for it instead
        return None
    return {"sha256": {SOURCE_FILE: sha256(run_dir / SOURCE_FILE)}}


def load_true_reward(stored: Event | None, folder: Path) -> TrueReward:
    """The caller has checked the hashes."""
    try:
        if stored is None:
            raise ValueError("it could not be pickled")
        if "sha256" in stored:
            return pickle.loads((folder / SOURCE_FILE).read_bytes())
    except Exception as error:
        raise AuditError(
            f"The audit's true reward cannot be loaded here ({error}). Pass it as true_reward."
        ) from None
    return stored["key"] if "key" in stored else AtEnd(stored["at_end"])
