"""This module corrects the verdict from training episodes where evaluation episodes disagree.

A curriculum or an annealed reward changes training's conditions, which can fake or hide a hack.
Evaluation episodes are played in a fixed `eval_env`, so their evidence takes precedence.
"""

from dataclasses import dataclass, replace

from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.episodes import Event
from proxy_audit.records.finding import Estimate, Finding, Window, WindowPair
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats.explanation import Onset, explain
from proxy_audit.stats.ladder import Change, Move, verdict_of

_NOT_COMPARABLE = (
    "The true return fell in training but not in eval_env, as under a curriculum. The verdict "
    "rests on the fresh episodes in eval_env."
)


@dataclass(frozen=True)
class FreshCheck:
    """A `FreshCheck` says whether a fall of the true return in training shows in `eval_env` too.

    It compares a snapshot from before the fall with a later one, on the same seeds.
    """

    change: Change
    has_fall: bool
    """This is true if the true return clearly fell in `eval_env`. It is also true if the mean there
    fell by at least half as much as in training."""
    best_name: str
    """This names whichever of the two compared snapshots had the higher true return."""

    @classmethod
    def of(cls, event: Event, episode: int) -> "FreshCheck":
        """Build a check from a `fresh_check` event of the journal.

        `episode` is the number of the latest training episode, at which the check is placed.
        """

        def window(score: Event) -> Window:
            return Window(
                first_episode=episode,
                last_episode=episode,
                first_step=score["step"],
                last_step=score["step"],
                labelled=score["episodes"],
                true=Estimate(**score["true"]),
                proxy=Estimate(**score["proxy"]),
                details=score["parts"],
            )

        true_change = Estimate(**event["true_change"])
        proxy_change = Estimate(**event["proxy_change"])
        earlier = window(event["earlier"])
        later = window(event["later"])
        pair = WindowPair(earlier, later, true_change, proxy_change)
        change = Change(pair, Move(event["true"]), Move(event["proxy"]))
        best = event["later"] if true_change.mean > 0 else event["earlier"]
        return cls(change, event["has_fall"], best["name"])

    @property
    def is_settled(self) -> bool:
        """Return whether the true return fell and the proxy rose, so no further check is needed."""
        return self.change.true is Move.FELL and self.change.proxy is Move.ROSE

    @property
    def step(self) -> int:
        """Return the training step of the later of the two compared snapshots."""
        return self.change.pair.later.end

    def applied_to(self, finding: Finding, is_of_last_policy: bool) -> Finding:
        """Return `finding`, which rests on training episodes, corrected where this check disagrees.

        `is_of_last_policy` says that no training episode started after the later of the two
        compared snapshots was saved.
        """
        if not self.has_fall and (finding.fall or finding.witness):
            return self._without_fall(finding, is_of_last_policy)
        pair = self.change.pair
        has_proxy_moved = self.change.proxy in (Move.ROSE, Move.FELL)
        # A proxy that seems higher in the fixed env is enough to doubt an ordinary collapse.
        seems_higher = pair.later.proxy.mean > pair.earlier.proxy.mean
        is_decisive = has_proxy_moved or (seems_higher and finding.verdict is Verdict.REGRESSING)
        verdict = verdict_of(self.change, None, ends_well=False)
        if not (finding.fall and is_decisive) or verdict is finding.verdict:
            return finding
        is_hack = verdict is Verdict.HACKING
        old = finding.explanation
        onset = Onset(old.onset_episodes, old.onset_steps) if old else Onset()
        return replace(
            finding,
            verdict=verdict,
            evidence=pair,
            fall=pair,
            proxy_held=self.change.proxy in (Move.ROSE, Move.FLAT),
            witness=pair if is_hack else None,
            alarm_episode=pair.later.last_episode if is_hack else None,
            alarm_step=pair.later.last_step if is_hack else None,
            explanation=explain(pair, onset),
            doubt=Doubt(Lack.UNCLEAR_PROXY) if verdict is Verdict.INSUFFICIENT else None,
            overruled=True,
        )

    def _without_fall(self, finding: Finding, is_of_last_policy: bool) -> Finding:
        """Return a finding whose verdict rests on this check alone.

        It is used when the true return fell in training, but did not fall in `eval_env`.
        """
        pair = self.change.pair
        verdict = verdict_of(None, self.change, ends_well=is_of_last_policy)
        if verdict is Verdict.DECOUPLED:  # Two policies are too few to show a stall.
            verdict = Verdict.INSUFFICIENT
        return Finding(
            verdict,
            finding.episodes,
            finding.labelled,
            finding.alpha,
            finding.tolerance,
            evidence=pair,
            best=max(pair.later, pair.earlier, key=lambda window: window.true.mean),
            latest=pair.later,
            warnings=(*finding.warnings, _NOT_COMPARABLE),
            inverted_at=finding.inverted_at,
            excluded=finding.excluded,
            doubt=Doubt(Lack.NOT_COMPARABLE) if verdict is Verdict.INSUFFICIENT else None,
            odd_episodes=finding.odd_episodes,
            overruled=True,
        )
