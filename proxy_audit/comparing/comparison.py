"""This module defines `Comparison`, the result of comparing rewards."""

from dataclasses import dataclass

from proxy_audit.comparing.over_seeds import MOST_SEEDS
from proxy_audit.comparing.reasons import Caveat, Flaw, Reason
from proxy_audit.comparing.reward_rows import rewards_table
from proxy_audit.comparing.standings import Standing
from proxy_audit.console import table
from proxy_audit.records.exits import ExitStatus
from proxy_audit.records.figures import counted


@dataclass(frozen=True)
class Comparison:
    """A `Comparison` is a verdict on each of some rewards. `str(comparison)` says it in words."""

    rewards: tuple[Standing, ...]
    """The rewards that keep the limits come first, in order of their true return at the end."""
    reason: Reason
    alpha: float
    """This is the allowed chance of naming a best reward that is no better than another."""
    rivals: tuple[str, ...] = ()
    """The seeds do not show that the first reward is better than these."""
    more_seeds: int | None = None
    """About this many more seeds of the first reward and its rivals would settle which is best.

    It is None unless `reason` is "too few seeds", and also if over a thousand would be needed.
    """
    caveats: tuple[Caveat, ...] = ()
    sources: tuple[str, ...] = ()
    """These sentences say where the true returns come from."""

    @property
    def best(self) -> str | None:
        """Return the name of the best reward, or None if the seeds do not show one."""
        return self.rewards[0].name if self.reason is Reason.CLEAR_LEAD else None

    @property
    def exit_status(self) -> ExitStatus:
        flaws = {caveat.flaw for caveat in self.caveats}
        if Flaw.UNREADABLE in flaws:
            return ExitStatus.ERROR
        is_incomplete = Flaw.DIED in flaws or any(flaw.rules_out_a_best for flaw in flaws)
        return ExitStatus.INCOMPLETE if is_incomplete else ExitStatus.OK

    @property
    def headline(self) -> str:
        first = self.rewards[0]
        leader = first.name
        hacks = f", but it was hacked in {first.hacked} of {counted(first.runs, 'run')}"
        return {
            Reason.CLEAR_LEAD: f"{leader} is the best reward{hacks if first.hacked else ''}",
            Reason.FLAWED: "These runs cannot show which reward is best",
            Reason.ALONE: f"{leader} has no other reward to compare with",
            Reason.LIMIT_BROKEN: "No reward keeps the limits",
            Reason.HACKED: f"{leader} leads, but it is hacked",
            Reason.TIED: f"{leader} is tied with {', '.join(self.rivals)}",
            Reason.TOO_FEW_SEEDS: "No reward is shown to be best yet",
            Reason.OVERTAKEN: "No reward is shown to be best yet",
        }[self.reason]

    @property
    def explanation(self) -> str:
        """Say why the comparison came out as it did, and what to do next."""
        leader = self.rewards[0]
        hacks = f"It was hacked in {leader.hacked} of {counted(leader.runs, 'run')}"
        if self.reason is Reason.CLEAR_LEAD:
            lead = "Its true return at the end is above every other's, by more than luck explains."
            if not all(reward.keeps_limits for reward in self.rewards):
                lead = "It keeps the limits. Each other reward breaks one, or is clearly behind it."
            return f"{lead} Keep auditing it." if leader.hacked else lead
        if self.reason is Reason.TOO_FEW_SEEDS:
            return self._on_more_seeds()
        return {
            Reason.FLAWED: "Settle the problems below, and compare again.",
            Reason.ALONE: "Give the runs of a second reward to find out which is better.",
            Reason.LIMIT_BROKEN: "Charge more for what is limited, and train again.",
            Reason.HACKED: f"{hacks}, so repair it before you train on it.",
            Reason.TIED: "Their true returns at the end do not differ by enough to count.",
            Reason.OVERTAKEN: (
                f"{leader.name} leads over the last stretch of its training, but is behind "
                f"{', '.join(self.rivals)} at the last point that all their runs reached. Train "
                "them equally long, and until their true returns level off."
            ),
        }[self.reason]

    def _on_more_seeds(self) -> str:
        leader = self.rewards[0].name
        doubt = f"{leader} leads, but is not shown to keep the limits."
        if self.rivals:
            doubt = f"{leader} leads, but luck may explain its lead over {', '.join(self.rivals)}."
        if self.more_seeds is None:
            return f"{doubt} It is so close that even {MOST_SEEDS:,} seeds may not settle it."
        runs = min(self[name].runs for name in (leader, *self.rivals))
        each = " of each" if self.rivals else ""
        more = f"{counted(self.more_seeds, 'more seed')}, for {runs + self.more_seeds:,}{each}"
        if runs == 1:
            return f"{doubt} One run does not show how seeds vary, so train at least {more}."
        return f"{doubt} If the figures hold, it takes about {more}."

    def __str__(self) -> str:
        lines = [f"{self.headline}. {self.explanation}", "", table(rewards_table(self.rewards)), ""]
        lines += [str(caveat) for caveat in self.caveats]
        confidence = f"{100 * (1 - self.alpha):g}%"
        lines.append(
            f"Intervals are over seeds, and hold for all rewards together at {confidence}."
        )
        return "\n".join([*lines, *self.sources])

    def __getitem__(self, name: str) -> Standing:
        """Return the standing of the reward with this name."""
        return {reward.name: reward for reward in self.rewards}[name]
