"""This module checks, describes and stores what a user gives as `true_reward` and `proxy_reward`.

A source is where one reward is read from: an `info` key, an `AtEnd`, or a function of the step.
"""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import cloudpickle
from pydantic import Field

from proxy_audit.envs.sources import AtEnd, Source
from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import SOURCE_FILE, sha256
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.episodes import MOST_PARTS, Event
from proxy_audit.records.labels import Labels
from proxy_audit.records.names import cost_warning
from proxy_audit.records.objectives import Objective, Utility
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.validation import LONGEST_NAME, validated
from proxy_audit.records.weights import ADDED_PARTS, UNEXPLAINED

TrueReward = Source | Objective | Utility | Labels | Comparisons | None
"""These are the forms in which a user may give `true_reward`. None says that there is none."""
ProxyParts = str | Sequence[str] | Mapping[str, Source]
"""These are the forms in which a user may give `proxy_parts`."""
NamedParts = dict[str, Source]
"""This maps the name of each part of the proxy reward to its source."""
NEED_WHOLE_EPISODES = "Labels and Comparisons need whole episodes."
NO_TRUTH = "not known"
"""The report describes the true reward in these words if there is none."""


@dataclass(frozen=True)
class RewardSources:
    """This class says where an audit reads the true reward, the proxy reward and its parts."""

    true: TrueReward
    signals: tuple[Source, ...]
    """These are the sources of the rewards from which the true return is computed.

    There is usually one. An objective such as `MaxMin` has several. There are none if the truth is
    `Labels`, `Comparisons` or None.
    """
    proxy: Source | None
    """This is where the proxy reward is read from. None stands for the env's own reward."""
    parts: tuple[str, ...] = ()
    """These are the `info` keys of the proxy reward's named parts, or patterns for such keys."""
    named_parts: NamedParts = field(default_factory=dict)
    """If the user gave the parts as a dict, they are here, and `parts` is empty."""

    @classmethod
    def of(cls, true: Any, proxy: Any = None, parts: Any = ()) -> "RewardSources":
        """Check a user's `true_reward`, `proxy_reward` and `proxy_parts`, and bundle them."""
        if isinstance(true, Objective):
            signals = tuple(_checked("true_reward", source) for source in true.signals)
        elif isinstance(true, Utility):
            signals = (_checked("true_reward", true.signal),)
        elif isinstance(true, Labels | Comparisons | None):
            signals = ()
        else:
            true = _checked("true_reward", true)
            signals = (true,)
        if proxy is not None:
            proxy = _checked("proxy_reward", proxy)
        if isinstance(parts, Mapping):
            return cls(true, signals, proxy, (), checked_parts("proxy_parts", parts))
        if isinstance(parts, str):
            parts = (parts,)
        return cls(true, signals, proxy, validated("proxy_parts", parts or (), tuple[str, ...]))

    def cost_warnings(self) -> list[str]:
        """Return a warning for each true reward that is named like a cost, but is maximised."""
        signs = self.scoring.signs if self.scoring else [1.0] * len(self.signals)
        warnings = []
        for source, sign in zip(self.signals, signs, strict=True):
            if sign > 0 and not callable(source):
                negated = repr(f"-{_name(source)}")
                if isinstance(source, AtEnd):
                    negated = f"AtEnd({negated})"
                warnings.append(cost_warning(_name(source), negated))
        return [warning for warning in warnings if warning]

    @property
    def labels(self) -> Labels | None:
        """Return the user's `Labels`, if only a sample of episodes gets a true return."""
        return self.true if isinstance(self.true, Labels) else None

    @property
    def comparisons(self) -> Comparisons | None:
        return self.true if isinstance(self.true, Comparisons) else None

    @property
    def has_true_returns(self) -> bool:
        """Return whether the truth is a number for an episode, and not a preference or nothing."""
        return not isinstance(self.true, Comparisons | None)

    @property
    def can_score_fresh_episodes(self) -> bool:
        """Return whether an episode can be given its true return at once, without a person."""
        return bool(self.signals or (self.labels and self.labels.judge))

    @property
    def records_episodes(self) -> bool:
        """Return whether whole episodes are recorded, for a judge or for people to look at."""
        return isinstance(self.true, Labels | Comparisons)

    @property
    def scoring(self) -> Scoring | None:
        """Return the formula that combines several rewards into the true return, or else None."""
        if isinstance(self.true, Objective):
            return self.true.scoring([_name(source) for source in self.signals])
        return None

    @property
    def keys(self) -> list[str]:
        """Return the `info` keys that the user has named as rewards or parts, without patterns."""
        sources = [source for source in self._sources if not callable(source)]
        rewards = [_name(source) for source in sources if source is not None]
        return rewards + [part for part in self.parts if "*" not in part]

    @property
    def need_observations(self) -> bool:
        """Return whether observations and actions are needed, as well as rewards and infos."""
        return self.records_episodes or any(map(callable, self._sources))

    @property
    def _sources(self) -> tuple[Source | None, ...]:
        return (*self.signals, self.proxy, *self.named_parts.values())

    @property
    def proxy_in_words(self) -> str:
        return describe(self.proxy)

    @property
    def true_in_words(self) -> str:
        if not self.has_true_returns:
            return str(self.true or NO_TRUTH)
        if isinstance(self.true, Labels):
            text = "given for a sample of episodes"
            return f"{text} by {_name(self.true.judge)}" if self.true.judge else text
        if isinstance(self.true, Utility):
            source = describe(self.signals[0])
            return f"the {self.true.kind} utility ({self.true.risk:g}) of {source}"
        return str(self.scoring or describe(self.signals[0]))


def describe(source: Source | None) -> str:
    """Put a reward's source into words for a message, such as "info['score'] at the end"."""
    if source is None:
        return "the env's reward"
    if isinstance(source, AtEnd):
        return f"info[{source.key!r}] at the end"
    return f"info[{source!r}]" if isinstance(source, str) else f"the function {_name(source)}"


def store_true_reward(source: TrueReward, run_dir: Path) -> Event | None:
    """Store where the true reward is read from, and return what `load_true_reward` needs.

    An `info` key, an `AtEnd` or None is simply named in the result. Anything else is pickled into
    the run's folder, and the result holds the file's hash. If that fails, the result is None.
    """
    if source is None or isinstance(source, str):
        return {"key": source}
    if isinstance(source, AtEnd):
        return {"at_end": source.key}
    digest = store_pickle(source, run_dir / SOURCE_FILE)
    return {"sha256": {SOURCE_FILE: digest}} if digest else None


def store_pickle(value: object, path: Path) -> str | None:
    """Pickle something of the user's into a file, and return its hash, or None if that fails."""
    try:
        path.write_bytes(cloudpickle.dumps(value))
    except Exception:  # Whatever needs it later will ask the user for it instead.
        return None
    return sha256(path)


def load_true_reward(stored: Event | None, folder: Path) -> TrueReward:
    """Return the source of the true reward, given what `store_true_reward` returned.

    This may unpickle a file in `folder`, so the caller must check that file's hash first.
    """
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


def checked_parts(argument: str, parts: object) -> NamedParts:
    """Return a user's dict of the parts' names and sources, or raise about this argument."""
    name_type = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
    named = validated(argument, parts, dict[name_type, Any], max_length=MOST_PARTS - 1)
    if taken := named.keys() & {UNEXPLAINED, *ADDED_PARTS}:
        raise AuditError(f"The audit has its own part {min(taken)!r}. Rename it in {argument}.")
    return {name: _checked(f"{argument}[{name!r}]", source) for name, source in named.items()}


def _checked(name: str, source: Any) -> Source:
    """Return `source` as a valid source of a reward, or raise about the argument `name`."""
    if isinstance(source, dict) and list(source) == ["at_end"]:  # YAML can write only this form.
        return AtEnd(source["at_end"])
    if isinstance(source, str | AtEnd) or callable(source):
        return source
    raise AuditError(
        f"{name} must be an info key, AtEnd(key) or a function of the step, not {source!r:.80}."
    )


def _name(source: Any) -> str:
    """Return the `info` key of a reward's source, or else the name of its function."""
    key = source.key if isinstance(source, AtEnd) else source
    return key if isinstance(key, str) else getattr(key, "__name__", type(key).__name__)
