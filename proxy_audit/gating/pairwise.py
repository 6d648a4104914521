"""This module gates a policy whose truth is given as answers to "which is better?".

The candidate and each of its rivals play the same fresh seeds, and a judge or people compare the
episodes. docs/gate.md says what a pass then means.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.console import command
from proxy_audit.evaluation.players import Batch, Recording, served_mode
from proxy_audit.gating.audited_training import ServedPolicy
from proxy_audit.gating.decision import CannotPass, Comparison, Evidence, GateDecision
from proxy_audit.gating.gate_player import GatePlayer
from proxy_audit.labelling.contests import (
    CONTESTS_FILE,
    Bout,
    Contest,
    Score,
    StoredContests,
    stored_choices,
)
from proxy_audit.labelling.episode_files import EPISODES_FOLDER, save_episode
from proxy_audit.labelling.pair_collector import MOST_FAILURES
from proxy_audit.labelling.pair_judge import choice_of, start_judge
from proxy_audit.randomness import seed_from
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.preferences import Choice
from proxy_audit.stats.betting import side_bias
from proxy_audit.stats.preference_verdict import MOST_SKIPPED

DEFAULT_MARGIN = 0.3
"""By default a candidate is no worse than a rival if it is shown to win more than 35 of 100 pairs,
with a tie as half a win. Showing that of an equal policy takes about 100 pairs."""
_PAIRS_AT_ONCE = 16
_RIVALS = {
    "champion": "the champion",
    "best": "the run's best policy",
    "first": "the run's first policy",
}
_SCORES = "There is no true return. Each score is the share of the pairs that a policy won."


@dataclass(frozen=True)
class PairwiseTrial:
    """A `PairwiseTrial` sets a candidate against its rivals, which are keyed by their roles."""

    candidate: ServedPolicy
    policies: Mapping[str, ServedPolicy]
    comparisons: Comparisons
    alpha: float
    margin: float
    most_pairs: int

    def decide(self, player: GatePlayer, model_name: str) -> GateDecision:
        """Play the pairs, have them answered, and return the decision."""
        rivals = self._rivals()
        if player.has_fixed_seed():
            raise CannotPass(
                "eval_env ignores its seed, so one episode would count many times. Make its "
                "reset() call super().reset(seed=seed)."
            )
        for role, rival in rivals.items():
            if not player.fits(rival.snapshot):
                raise CannotPass(
                    f"The env does not have the spaces of {_RIVALS[role]}, so the candidate cannot "
                    "be compared with it. Gate in an env that fits both, or under another alias."
                )
        contests = [self._contest(role) for role in rivals]
        if self.comparisons.judge:
            choices = self._judged(player, list(zip(rivals.values(), contests, strict=True)))
            next_step = "Check the judge, or give Comparisons with a larger count as true_reward."
            return self._decision(contests, choices, next_step)
        folder = self._folder(model_name, player, rivals)
        if not (folder / CONTESTS_FILE).exists():
            self._leave_for_people(player, list(rivals.values()), contests, folder)
        review = command("proxy-audit", "review", folder).strip()
        next_step = f"Answer the pairs with `{review}`, and then run the same gate again."
        return self._decision(
            StoredContests.read(folder).contests, stored_choices(folder), next_step
        )

    def _rivals(self) -> dict[str, ServedPolicy]:
        """Return the policies to compare with.

        The candidate always has to beat the first policy. A judge that cannot tell policies apart
        would find it no worse than any other.
        """
        roles = [role for role in _RIVALS if role in self.policies]
        if self.policies["first"].identity == self.candidate.identity:
            raise CannotPass(
                "The candidate is the run's first policy, so nothing shows that it does its task. "
                "Repair the reward, and train again."
            )
        # Of two roles with one policy the later stands, since beating a policy is the higher bar.
        by_identity = {self.policies[role].identity: role for role in roles}
        by_identity.pop(self.candidate.identity, None)
        return {role: self.policies[role] for role in by_identity.values()}

    def _contest(self, role: str) -> Contest:
        bar = 0.0 if role == "first" else -self.margin
        return Contest(rival=_RIVALS[role], bar=bar, alpha=self.alpha)

    @property
    def _first_seed(self) -> int:
        """Return a seed that depends on the candidate, so that gating again is no second chance."""
        return seed_from(f"pairs {self.candidate.identity}")

    def _bouts(
        self, player: GatePlayer, rival: ServedPolicy, with_films: bool
    ) -> Iterator[tuple[Bout, tuple[Recording, Recording]]]:
        """Yield a bout for each seed, with its left and its right episode."""
        for played in range(0, self.most_pairs, _PAIRS_AT_ONCE):
            count = min(_PAIRS_AT_ONCE, self.most_pairs - played)
            batches = [
                Batch(x.snapshot, self._first_seed + played, count, served_mode(x.deterministic))
                for x in (self.candidate, rival)
            ]
            ours, theirs = (list(player.record(batch, with_films)) for batch in batches)
            for own, other in zip(ours, theirs, strict=True):
                bout = Bout(id=os.urandom(8).hex(), is_candidate_left=os.urandom(1)[0] < 128)
                yield bout, (own, other) if bout.is_candidate_left else (other, own)

    def _judged(
        self, player: GatePlayer, contests: list[tuple[ServedPolicy, Contest]]
    ) -> dict[str, Choice]:
        """Have the judge answer each contest's pairs until it is settled. Return the answers."""
        choices: dict[str, Choice] = {}
        failures = 0
        with closing(start_judge(self.comparisons)) as judge:
            for rival, contest in contests:
                for bout, sides in self._bouts(player, rival, with_films=False):
                    judge.ask(bout.id, tuple(each.episode for each in sides))
                    _, result = judge.answers.get()
                    failures = failures + 1 if result.problem else 0
                    if failures == MOST_FAILURES:
                        raise CannotPass(f"The judge keeps failing: it {result.problem}. Mend it.")
                    contest.bouts.append(bout)
                    choices[bout.id] = choice_of(result)
                    if contest.score(choices).holds is not None:
                        break
        return choices

    def _folder(self, name: str, player: GatePlayer, rivals: Mapping[str, ServedPolicy]) -> Path:
        """Return the folder for people's pairs, which the same gate finds again."""
        identities = [self.candidate.identity, *(each.identity for each in rivals.values())]
        question = identities, list(rivals), player.env_name(), self.margin, self.most_pairs
        digest = hashlib.sha256(repr(question).encode()).hexdigest()[:12]
        plain_name = re.sub(r"\W+", "-", name)[:40]
        return Path("audits", f"gate-{plain_name}-{digest}").resolve()

    def _leave_for_people(
        self, player: GatePlayer, rivals: list[ServedPolicy], contests: list[Contest], folder: Path
    ) -> None:
        shutil.rmtree(folder / EPISODES_FOLDER, ignore_errors=True)
        (folder / EPISODES_FOLDER).mkdir(parents=True)
        for rival, contest in zip(rivals, contests, strict=True):
            for bout, sides in self._bouts(player, rival, with_films=True):
                contest.bouts.append(bout)
                for name, each in zip(bout.sides, sides, strict=True):
                    save_episode(each.episode, each.film, folder / EPISODES_FOLDER / name)
        StoredContests(contests=contests).write(folder)

    def _decision(
        self, contests: list[Contest], choices: Mapping[str, Choice], to_settle: str
    ) -> GateDecision:
        evidence = [self._evidence(each, each.score(choices)) for each in contests]
        evidence.sort(key=lambda each: [False, None, True].index(each.holds))
        reasons: tuple[str, ...] = (*map(str, evidence), _SCORES)
        doubts = list(_doubts(choices))
        if doubts and evidence[0].holds is not False:
            reasons = (*reasons, *doubts, to_settle)
            return GateDecision("undecided", reasons, None, tuple(evidence), to_settle)
        if all(each.holds for each in evidence):
            return GateDecision("passed", reasons, evidence=tuple(evidence))
        decision, next_step = "undecided", to_settle
        if evidence[0].holds is False:
            decision = "refused"
            next_step = "Repair the reward and train again."
            if self.candidate.identity != self.policies["best"].identity:
                next_step = 'Gate the candidate "best", or repair the reward and train again.'
        return GateDecision(decision, (*reasons, next_step), None, tuple(evidence), next_step)

    def _evidence(self, contest: Contest, score: Score) -> Evidence:
        pairs = max(score.pairs, 1)
        claim = f"the candidate is preferred to {contest.rival}"
        if contest.bar:
            claim = (
                f"the candidate loses to {contest.rival} in at most {-contest.bar:.0%} more of the "
                "pairs than it wins"
            )
        shares = score.wins / pairs, score.losses / pairs
        compared = Comparison(contest.rival, *shares, score.lead, f"above {contest.bar:g}")
        return Evidence(
            claim, score.holds, score.lead, contest.bar, score.pairs, self._first_seed, compared
        )


def _doubts(choices: Mapping[str, Choice]) -> Iterator[str]:
    """Yield the reasons why these answers cannot pass a policy, whatever their count."""
    if bias := side_bias(choices.values(), "The rater"):
        yield bias
    skipped = list(choices.values()).count("skip")
    if skipped > MOST_SKIPPED * len(choices):
        yield f"{skipped:,} of {len(choices):,} pairs were skipped, and those may be the bad ones."
