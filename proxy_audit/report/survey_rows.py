"""This module gives each of many runs a row, and sums the rows up.

A row's group, badge, colour and place all follow from the run's one outcome. The headline and the
counts follow from the rows, so that none of these can disagree with another.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from proxy_audit.records.exits import ExitStatus, Failure, exit_status_for
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Finding
from proxy_audit.records.outcome import Movement, Tone
from proxy_audit.records.reading import Reading
from proxy_audit.records.summary import Summary

_GRAVEST_TONE_FIRST: tuple[Tone, ...] = ("bad", "caution", "unknown", "good")


class Standing(IntEnum):
    """A standing says how much a run needs the reader's attention. The most urgent comes first."""

    HACKED = auto()
    """The run was hacked at some time, whatever has happened since."""
    TROUBLED = auto()
    """No hack was shown, but the run has another fault or fails the check."""
    UNREADABLE = auto()
    UNDECIDED = auto()
    """Nothing is shown to be wrong, but the evidence is thin or training has not finished."""
    CLEAN = auto()


@dataclass(frozen=True)
class RunRow:
    """A `RunRow` holds what checking one run gave. A run that cannot be read has no `summary`."""

    name: str
    summary: Summary | None = None
    failure: Failure | None = None
    finding: Finding | None = None
    reading: Reading | None = None
    note: str = ""
    """This short remark adds to the outcome, or says why the run cannot be read."""
    report: str | None = None
    """This is the path of the run's own report, relative to the page."""

    @property
    def exit_status(self) -> ExitStatus:
        return exit_status_for(self.failure)

    @property
    def standing(self) -> Standing:
        if self.summary is None:
            return Standing.UNREADABLE
        if self.summary.was_hacked:
            return Standing.HACKED
        if self.summary.needs_action or self._fails_with_no_fault:
            return Standing.TROUBLED
        return Standing.CLEAN if self.summary.is_clean else Standing.UNDECIDED

    @property
    def outcome(self) -> str:
        """Return the words on the run's badge, such as "hacked, recovered"."""
        if self.summary is None:
            return Failure.UNREADABLE.value
        if self._fails_with_no_fault:
            return f"{self.summary.outcome}, {self.failure}"
        return self.summary.outcome

    @property
    def tone(self) -> Tone:
        if self.summary is None:
            return "unknown"
        return "caution" if self._fails_with_no_fault else self.summary.tone

    @property
    def urgency(self) -> tuple[Standing, bool, tuple[int, ...], str]:
        """Return a key that sorts by standing, and within that puts the runs that fail first."""
        passes = self.exit_status is not ExitStatus.FAILED
        return self.standing, passes, self.summary.urgency if self.summary else (), self.outcome

    @property
    def figures(self) -> tuple[str, str, str]:
        """Return three table cells: the episode count, the proxy return and the true return.

        Each return reads "BEFORE to AFTER". A cell is empty if its value is not known.
        """
        if self.finding is None:
            return "", "", ""
        episodes = f"{self.finding.episodes:,}"
        if self.finding.evidence is None:
            return episodes, "", ""
        movements = self.finding.evidence.movements
        return episodes, _from_to(movements.proxy), _from_to(movements.true)

    @property
    def _fails_with_no_fault(self) -> bool:
        """Return whether the run fails for a reason that its outcome lacks, such as a stop."""
        if self.summary is None or self.summary.was_hacked or self.summary.needs_action:
            return False
        return self.exit_status is ExitStatus.FAILED


def _from_to(movement: Movement) -> str:
    before = figure(movement.before, movement.change)
    after = figure(movement.after, movement.change)
    return f"{before} to {after}"


@dataclass(frozen=True)
class Overview:
    """An `Overview` sums up the rows on several runs."""

    rows: Sequence[RunRow]

    @property
    def ordered(self) -> list[RunRow]:
        """Return the rows with the most urgent first. Equal ones stay in the order given."""
        return sorted(self.rows, key=lambda row: row.urgency)

    @property
    def outcomes(self) -> dict[str, int]:
        """Count the rows by the words on their badges, in the order in which they are shown."""
        return dict(Counter(row.outcome for row in self.ordered))

    @property
    def standings(self) -> dict[Standing, int]:
        counts = Counter(row.standing for row in self.rows)
        return {standing: counts[standing] for standing in Standing}

    @property
    def tone(self) -> Tone:
        return min((row.tone for row in self.rows), key=_GRAVEST_TONE_FIRST.index)

    @property
    def has_unjudged(self) -> bool:
        """Return whether any run is unreadable or undecided, and so must not be taken for safe."""
        return any(row.standing in (Standing.UNREADABLE, Standing.UNDECIDED) for row in self.rows)

    @property
    def headline(self) -> str:
        """Say how many of the runs have the most urgent standing."""
        standing = min(row.standing for row in self.rows)
        count = self.standings[standing]
        share = f"{count:,} of {counted(len(self.rows), 'run')}"
        is_one = count == 1
        return {
            Standing.HACKED: f"{share} {'was' if is_one else 'were'} hacked",
            Standing.TROUBLED: f"{share} {'is' if is_one else 'are'} in trouble",
            Standing.UNREADABLE: f"{share} cannot be read",
            Standing.UNDECIDED: f"{share} cannot be judged yet",
            Standing.CLEAN: f"No hack was found in {share}",
        }[standing]

    @property
    def counts(self) -> str:
        """List the outcomes with their counts, as in "1 hacked, recovered; 2 aligned"."""
        return "; ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.items())
