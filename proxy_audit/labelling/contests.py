"""This module holds contests, in which a candidate meets a rival seed by seed.

The candidate is the gate's, or a probe's good policy. If people are to answer, the contests wait in
a folder, which `proxy-audit review` opens.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from proxy_audit.errors import AuditError
from proxy_audit.journal.answer_file import peoples_answers
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.records.finding import Estimate
from proxy_audit.records.preferences import Choice
from proxy_audit.stats.betting import lead_interval

CONTESTS_FILE = "contests.json"


class Bout(BaseModel):
    """A `Bout` is one pair of a contest. Its episodes are named after its id and their side."""

    id: str = Field(pattern=r"^\w+$")
    is_candidate_left: bool

    @property
    def sides(self) -> tuple[str, str]:
        return f"{self.id}_left", f"{self.id}_right"


class Score(BaseModel):
    """A `Score` counts the pairs that the candidate has won, lost and tied."""

    wins: int
    losses: int
    ties: int
    lead: Estimate
    """This is the share of pairs won less the share lost. Its interval holds whenever one looks."""
    holds: bool | None
    """This says whether the lead is shown to exceed the contest's bar, or None if that is open."""

    @property
    def pairs(self) -> int:
        return self.wins + self.losses + self.ties


class Contest(BaseModel):
    """A `Contest` tests whether the candidate's lead over a rival exceeds `bar`."""

    rival: str
    bar: float
    alpha: float
    bouts: list[Bout] = []

    def score(self, choices: Mapping[str, Choice]) -> Score:
        """Count the answers in `choices`, which has them by the ids of the bouts."""
        signs = []
        for bout in self.bouts:
            if choices.get(bout.id, "skip") != "skip":
                for_left = {"left": 1, "right": -1}.get(choices[bout.id], 0)
                signs.append(for_left if bout.is_candidate_left else -for_left)
        wins, losses, ties = (signs.count(sign) for sign in (1, -1, 0))
        lead = lead_interval(wins, losses, ties, self.alpha)
        holds = True if lead.low > self.bar else False if lead.high < self.bar else None
        return Score(wins=wins, losses=losses, ties=ties, lead=lead, holds=holds)


class StoredContests(BaseModel):
    """These contests wait in a folder for people to answer their pairs."""

    format: Literal[1] = 1
    contests: list[Contest]

    @classmethod
    def read(cls, folder: Path) -> "StoredContests":
        try:
            return cls.model_validate_json((folder / CONTESTS_FILE).read_bytes())
        except ValueError:
            raise AuditError(
                f"{folder / CONTESTS_FILE} is damaged, or from a later release. Delete the folder, "
                "and run the gate or the probe again."
            ) from None

    def write(self, folder: Path) -> None:
        write_atomically(folder / CONTESTS_FILE, self.model_dump_json())


def stored_choices(folder: Path) -> dict[str, Choice]:
    """Return what people have answered in a folder of contests, by the ids of the bouts."""
    latest = {event["pair"]: event["choice"] for event in peoples_answers(folder)}
    return {name: choice for name, choice in latest.items() if choice}
