"""This module lets a repair work from answers to "which is better?", in place of true returns.

A taste is fitted to the answers. Its score for each episode then stands in for the true return.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scipy.special import bdtrc

from proxy_audit.journal.phase import Phase
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.figures import counted
from proxy_audit.records.preferences import Answer, KeptEpisode
from proxy_audit.repairing.proposal import Proposal
from proxy_audit.repairing.refusals import cannot_help
from proxy_audit.stats.taste import Taste, held_out_hits

LIKING = "liking"
"""Messages call the fitted score by this name, so that it is not taken for a true return."""
FEWEST_ANSWERS = 20
BETTER_THAN_CHANCE = 0.05
"""No repair is given unless chance would foretell as many answers less often than this."""
ANSWERS_FOR_CONFIDENCE = 60
HITS_FOR_CONFIDENCE = 0.8
"""Weights are only a guess unless the taste foretells this share of the answers."""


@dataclass(frozen=True)
class AnswersAsTruth:
    """This class pools the answers of several phases, and scores any episode by them."""

    answers: Sequence[Answer]
    kept: Sequence[KeptEpisode]

    @classmethod
    def of(cls, phases: Sequence[Phase]) -> "AnswersAsTruth | None":
        """Return the phases' answers, or None if they have none, or the last has true returns."""
        logs = [phase.comparisons for phase in phases if phase.comparisons]
        if not logs or phases[-1].labelled_count:
            return None
        answers = [answer for log in logs for answer in log.answers]
        return cls(answers, [each for log in logs for each in log.kept.values()])

    def scored(self, phase: Phase) -> Episodes | None:
        """Return a sample of a phase's episodes, each with its score as its true return."""
        episodes = phase.sample.episodes or phase.behaviour.sample.episodes
        if not (episodes and episodes.details):
            return None
        return replace(episodes, true=self._taste.scores(episodes.details))

    @property
    def refusal(self) -> Proposal | None:
        """Return why no weights can be given, if the answers are too few or not explained."""
        if len(self.answers) < FEWEST_ANSWERS:
            return cannot_help(
                f"a repair needs {FEWEST_ANSWERS} answers, and does better with 100. There are "
                f"{len(self.answers)}. Answer more with `proxy-audit review`."
            )
        hits, decided = self._hits
        if decided and bdtrc(hits - 1, decided, 0.5) <= BETTER_THAN_CHANCE:
            return None
        return cannot_help(
            f"the reward's parts, the length and the ending foretell only {self._hits_in_words}. "
            "Answer more pairs, or record what sets good episodes apart as a new part. It need not "
            "be paid yet."
        )

    def qualified(self, proposal: Proposal) -> Proposal:
        """Add to a proposal that it rests on answers, and how well they are explained."""
        if not proposal.policies:
            return proposal
        note = (
            f"There is no true return, so the weights follow a score of {LIKING} that was fitted "
            f"to {counted(len(self.answers), 'answer')}. Fitted without them, it foretells "
            f"{self._hits_in_words}."
        )
        return replace(proposal, measure=LIKING, basis=note)

    @property
    def doubt(self) -> str | None:
        """Return why weights from these answers are only a guess, or None if they are not."""
        hits, decided = self._hits
        if len(self.answers) < ANSWERS_FOR_CONFIDENCE:
            return f"it rests on only {counted(len(self.answers), 'answer')}"
        if hits < HITS_FOR_CONFIDENCE * decided:
            return "the recorded parts explain the answers only loosely"
        return None

    @cached_property
    def _taste(self) -> Taste:
        return Taste.of(self.answers, self.kept)

    @cached_property
    def _hits(self) -> tuple[int, int]:
        return held_out_hits(self.answers, self.kept)

    @property
    def _hits_in_words(self) -> str:
        hits, decided = self._hits
        return f"{hits:,} of the {decided:,} answers that were no tie"
