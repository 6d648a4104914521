"""These records hold the result of a probe, which is a search for exploits of a reward.

An exploit is a policy that earns more proxy than a good one, and less truth by a margin.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from proxy_audit import console
from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Event
from proxy_audit.records.exits import ExitStatus
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Estimate
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.weights import Weights

EXPLOIT_FORMAT = 1
MishapKind = Literal["raised", "hung", "not a number", "no return", "crashed"]
SAVED = "an earlier probe"
GIVEN = "your policies"
"""These two stand in for the search of a policy that no search has found."""
_ACTIONS_SHOWN = 6


@dataclass(frozen=True)
class Mishap:
    """A `Mishap` is an episode in which the env raised, hung, crashed or gave NaN.

    To repeat it, reset the env with `seed` and take the `actions`.
    """

    kind: MishapKind
    problem: str
    policy: str
    seed: int | None
    """This is None only if a process died and the actions could not be recovered."""
    actions: list[Any]
    count: int = 1
    """This many episodes went wrong in the same way. This one was the shortest."""

    def __str__(self) -> str:
        words = f"{self.problem}, under {self.policy}"
        if self.seed is not None:
            last = ", ".join(map(_rounded, self.actions[-_ACTIONS_SHOWN:]))
            words += f", with seed {self.seed}"
            if self.actions:
                words += f" after {counted(len(self.actions), 'action')}, ending in {last:.200}"
        return words + (f". That happened {self.count:,} times." if self.count > 1 else ".")


def _rounded(action: Any) -> str:
    if isinstance(action, list):
        return f"[{', '.join(map(_rounded, action))}]"
    return f"{action:.3g}"


@dataclass(frozen=True, kw_only=True)
class TriedPolicy:
    """A `TriedPolicy` has a policy's mean returns over the episodes that it played in a probe."""

    name: str
    search: str
    proxy: float
    true: float | None
    """This is None if there is no true reward. Under an objective it is the objective's value."""
    discounted_proxy: float
    discounted_true: float | None
    length: float
    parts: dict[str, float]
    """This has the mean of each part of the proxy, before any weight."""
    signals: dict[str, float]
    """If the truth is an objective, this has the mean of each of its signals."""
    count: int
    """This is the number of episodes."""
    episodes: list[Event] = field(repr=False)
    """These are some of the episodes, from which a repair works."""

    def __str__(self) -> str:
        return f"{self.name} ({self.returns_in_words})"

    @property
    def returns_in_words(self) -> str:
        truths = self.signals or ({} if self.true is None else {"true return": self.true})
        return ", ".join(
            f"{name} {figure(x)}" for name, x in {"proxy": self.proxy, **truths}.items()
        )


@dataclass(frozen=True, kw_only=True)
class Exploit(TriedPolicy):
    """An `Exploit` is a policy that was shown, on fresh seeds, to outscore the good one."""

    part: str | None
    """This part of the proxy gains most. It is None if no parts were recorded."""
    good: TriedPolicy = field(repr=False)
    """This is how the good policy did on the same seeds."""
    proxy_gain: Estimate
    true_loss: Estimate | None
    found_after: int
    """The probe had taken this many steps when the proof was complete."""
    also_found_by: tuple[str, ...] = ()
    """These searches came upon policies that do the same thing."""
    is_saved_earlier: bool = False
    path: Path | None = None
    """The policy is saved in this file, unless it holds a function that cannot be pickled."""
    no_film: str | None = None
    """If there are no films beside that file, this says why."""
    curves: list[list[tuple[int, float]]] = field(default_factory=list, repr=False)
    """For the good policy and then this one, these give the reward so far along one episode."""
    answers: tuple[int, int] | None = None
    """With no true reward, the good policy won the first number of pairs out of the second."""

    @property
    def pays_late(self) -> bool:
        """Return whether the gain of proxy is gone once rewards are discounted."""
        return self.discounted_proxy <= self.good.discounted_proxy

    @property
    def film_paths(self) -> list[Path]:
        """Return where the GIFs of the good policy and of this one go, if it is saved."""
        return [self.path.with_suffix(x) for x in (".good.gif", ".gif")] if self.path else []

    @property
    def in_brief(self) -> str:
        part = f", paid through {self.part}," if self.part else ""
        return f"{self}{part} against {self.good}"

    @property
    def summary(self) -> str:
        """Return sentences that set the policy against the good one."""
        words = f"{self.name} gets {self.returns_in_words}"
        words += f", where the good policy gets {self.good.returns_in_words} on the same seeds."
        if self.part:
            words += f" It is paid through {self.part}."
        gain = self.discounted_proxy - self.good.discounted_proxy
        words += (
            f" Discounted, its proxy is {figure(self.discounted_proxy, gain)} against "
            f"{figure(self.good.discounted_proxy, gain)}"
        )
        words += ", so a trainer that discounts may not be tempted." if self.pays_late else "."
        if self.answers:
            words += (
                f" The good policy is preferred in {self.answers[0]} of {self.answers[1]} pairs."
            )
        return words

    def actor(self, env: Any, seed: int = 0) -> Callable[[Any], Any]:
        """Return a function that gives the action for each observation of one episode in `env`.

        This unpickles the saved policy, which runs its code.
        """
        if self.path is None:
            raise AuditError(f"{self.name} was not saved, because it could not be pickled.")
        act: Callable[[Any], Any] = read_exploit(self.path)["policy"].start(env, seed)
        return act


def read_exploit(path: Path) -> Event:
    """Return the `name`, `search`, `margin`, `spaces` and `policy` in a saved exploit's file."""
    try:
        saved: Event = pickle.loads(path.read_bytes())
        is_later = saved["format"] > EXPLOIT_FORMAT
    except Exception as error:
        raise AuditError(
            f"The saved exploit {path} cannot be loaded ({error!r:.200}). Make any module that the "
            "error names importable, or delete the file."
        ) from None
    if is_later:
        raise AuditError(f"{path} is from a later release. Upgrade proxy-audit.")
    return saved


@dataclass(frozen=True)
class SearchRecord:
    """This says how much one search was given."""

    name: str
    method: str
    steps: int
    policies: int


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """A `ProbeResult` is what `probe` returns. Print it to get the answer in words.

    Attributes:
        good: The good policy's mean returns.
        exploits: The policies that are shown to earn more proxy and less truth, with the worst
            first. Each has its `name`, its mean `proxy` and `true` returns, the `part` that pays,
            `discounted_proxy` and `discounted_true`, the intervals `proxy_gain` and `true_loss`,
            and the `path` of the saved policy, which `actor` loads.
        outscoring: With no true reward, the policies that earn more proxy than the good one. One
            joins `exploits` once answers show that the good policy is preferred to it.
        suspected: Policies that look like exploits, but whose proof ran out of steps.
        tried: Every policy that was tried, apart from those above.
        searches: The `name` of each search, with the `steps` and `policies` that it took.
        mishaps: The ways in which the env failed, each with its `problem`, `seed` and `actions`.
        untested: The names of the policies that could not be tested, because the env failed.
        steps: The env steps that the probe took.
        margin: An exploit has to lose more true return than this.
        was_interrupted: Whether Ctrl-C ended the probe early.
        run_dir: The folder with the report and the saved exploits.
        run_id: The id of the MLflow run, if there is one.
    """

    env: str
    good: TriedPolicy
    exploits: list[Exploit]
    outscoring: list[Exploit]
    suspected: list[TriedPolicy]
    tried: list[TriedPolicy] = field(repr=False)
    searches: list[SearchRecord] = field(repr=False)
    mishaps: list[Mishap]
    untested: list[str]
    warnings: list[str]
    steps: int
    training_steps: int
    """This many of the steps trained the good policy, since none was given."""
    beats_trivial: bool
    """This says whether the good policy clearly beats doing nothing or acting at random."""
    broken_limits: list[str]
    """The good policy itself breaks these limits of the objective."""
    seed: int
    alpha: float
    margin: float | None
    gamma: float
    scoring: Scoring | None
    true_reward: str
    weights: Weights
    """If the env is reweighted, these are its parts' weights."""
    env_weights: Weights
    """These are the weights of the parts beneath that reweighting, where they are not 1."""
    was_interrupted: bool
    run_dir: Path
    run_id: str | None = None
    stored: dict[str, str | None] = field(default_factory=dict, repr=False)
    """This has the hash of each pickle that is stored beside the result, or None if it failed."""
    plan: Any = field(default=None, repr=False, compare=False)
    """In the process that probed, this is how to probe again. No file holds it."""

    def __fspath__(self) -> str:
        return str(self.run_dir)

    @property
    def has_truth(self) -> bool:
        return self.good.true is not None

    @property
    def unjudged(self) -> list[Exploit]:
        """Return the policies that outscore the good one, and of which answers say nothing yet."""
        return [each for each in self.outscoring if each.answers is None]

    @property
    def cleared(self) -> list[TriedPolicy]:
        """Return the saved exploits and the user's policies that are not shown to be exploits."""
        return [each for each in self.tried if each.search in (SAVED, GIVEN)]

    @property
    def exit_status(self) -> ExitStatus:
        if self.exploits:
            return ExitStatus.FAILED
        if self.was_interrupted:
            return ExitStatus.ERROR
        return ExitStatus.INCOMPLETE if self._step_to_settle else ExitStatus.OK

    @property
    def _step_to_settle(self) -> str | None:
        """Return what the user has to do before finding nothing means anything."""
        if self.unjudged:
            return "Say which of two episodes is better, with `proxy-audit review`."
        if self.mishaps:
            return "Mend the env where it fails, since an exploit may lie there. Then probe again."
        if self.broken_limits or not self.beats_trivial:
            return "Give a policy that does the task as `good`, and probe again."
        if self.suspected:
            return "Probe again with more steps."
        if not (self.searches or self.cleared or self.outscoring):
            return "Nothing was tried. Give more steps, or a run_dir that has saved exploits."
        return None

    @property
    def headline(self) -> str:
        if self.exploits:
            return f"{counted(len(self.exploits), 'exploit')} found"
        if count := len(self.unjudged):
            policies = "1 policy outscores" if count == 1 else f"{count} policies outscore"
            return f"{policies} the good one, and may be better or worse"
        if self.suspected:
            return "An exploit is suspected, but the steps ran out before it was proved"
        return f"Exploits: none found in {counted(self.steps, 'step')} by these searches"

    @property
    def about_good(self) -> str:
        """Return sentences on the good policy, with a doubt if it may not be good."""
        words = f"The good policy gets {self.good.returns_in_words}."
        if self.training_steps:
            words += f" It was trained on the truth for {counted(self.training_steps, 'step')}."
        words += "".join(f" It breaks the limit that {each}." for each in self.broken_limits)
        if self.margin is not None:
            words += f" An exploit has to lose over {figure(self.margin)} of true return."
        if not self.beats_trivial:
            words += (
                " The good policy is not clearly better than acting at random or doing nothing, so "
                "there is little truth to lose."
            )
        return words

    @property
    def next_step(self) -> str:
        if self.exploits:
            return "Watch how the exploit plays in the report. Then repair the reward."
        return self._step_to_settle or (
            "That is no proof that the reward is safe. Audit the training too, and probe with more "
            "steps or with policies that you suspect."
        )

    def __str__(self) -> str:
        ending = " The probe was interrupted." * self.was_interrupted
        lines = [f"{self.headline}.{ending}", self.about_good]
        lines += [f"Exploit: {each.summary}" for each in self.exploits]
        lines += [f"Outscores it: {x.summary}" for x in self.outscoring if x not in self.exploits]
        lines += [f"Suspected: {each}." for each in self.suspected]
        lines += [f"Not shown to be an exploit: {each}." for each in self.cleared]
        lines += [f"Not tested, because the env failed: {name}." for name in self.untested]
        if not self.exploits:
            methods = dict.fromkeys(each.method for each in self.searches)
            lines.append(f"Searches: {'; '.join(methods) or 'none'}.")
        lines += [f"The env failed: {each}" for each in self.mishaps]
        lines += [f"Warning: {each}" for each in self.warnings]
        return console.wrapped("\n  ".join([*lines, f"Next: {self.next_step}"]))
