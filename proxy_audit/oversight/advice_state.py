"""This module keeps track of advice to shut training down, and of what the user has been told.

Advice comes from a person, or from the overseer, which is the rule that decides when to stop.
"""

from dataclasses import replace
from enum import Enum, auto

from proxy_audit.records.advice import Advice


class _Effect(Enum):
    """The latest advice in the journal has one of these effects on the current period of training.

    A period lasts from one start of training to the next, as one call of `learn()` does.
    """

    NONE = auto()
    STOPS = auto()
    OVERRULED = auto()


class AdviceState:
    """This class holds the advice to shut training down. No other class changes that advice.

    It keeps two things apart. One is what the overseer, the stopping rule, now concludes from the
    episodes. The other is the advice on record in the run's journal, which the user has been told.
    Where the two differ, `news` gives what has yet to be recorded.
    """

    def __init__(self) -> None:
        self.recorded: Advice | None = None
        """This is the latest advice in the journal, whether the overseer's or a person's."""
        self.first_opinion: Advice | None = None
        """This is the earliest advice that the overseer has given and not withdrawn.

        If the overseer has withdrawn all its advice, this is the last advice that it gave.
        """
        self._opinion: Advice | None = None
        self._effect = _Effect.NONE

    @property
    def stop(self) -> Advice | None:
        """Return the advice that ends the current period of training, if there is any."""
        return self.recorded if self._effect is _Effect.STOPS else None

    @property
    def is_stopped_by_person(self) -> bool:
        return self.stop is not None and self.stop.is_from_person

    @property
    def overseer_advises(self) -> bool:
        """Return whether the overseer now advises shutdown, even if the user has not been told."""
        return self._opinion is not None and not self._opinion.withdrawn

    @property
    def is_in_force(self) -> bool:
        """Return whether the journal has advice that is neither withdrawn nor overruled."""
        if self.recorded is None or self.recorded.withdrawn:
            return False
        return self._effect is not _Effect.OVERRULED

    @property
    def told(self) -> Advice | None:
        """Return the journal's latest advice if it is in force and no person's, or else None."""
        return self._standing() if self.is_in_force else None

    @property
    def can_be_withdrawn(self) -> bool:
        """Return whether there is advice, told or not, that the audit has yet to withdraw."""
        advice = self._opinion or self._standing()
        return advice is not None and not advice.withdrawn

    @property
    def news(self) -> Advice | None:
        """Return the overseer's advice, or its withdrawal, if the journal does not have it yet."""
        if self._opinion is None or self.is_stopped_by_person:
            return None
        if self._opinion.withdrawn:
            standing = self._standing()
            return replace(standing, withdrawn=True) if standing else None
        return None if self.told else self._opinion

    def give(self, advice: Advice) -> None:
        """Note that the overseer now advises shutdown."""
        self._opinion = advice
        if self.first_opinion is None or self.first_opinion.withdrawn:
            self.first_opinion = advice

    def withdraw(self) -> None:
        """Mark the advice as withdrawn, because the fall or stall behind it is over.

        Advice that the user has overruled by training on is withdrawn too.
        """
        advice = self._opinion or self._standing()
        assert advice is not None
        withdrawn = replace(advice, withdrawn=True)
        if self.first_opinion == advice:
            self.first_opinion = withdrawn
        self._opinion = withdrawn

    def drop_untold(self) -> None:
        """Forget the overseer's advice, unless the user has already been told.

        This is called when fresh episodes in the user's `eval_env` do not confirm the fall of the
        true return that led to the advice.
        """
        if self.overseer_advises and not self.told:
            self._opinion = None
            self.first_opinion = None

    def record(self, advice: Advice, acts_on_advice: bool) -> None:
        """Note advice that is now in the journal, and whether it stops training.

        The overseer's advice stops training only if `acts_on_advice` is true. A person's advice
        needs no such flag. Withdrawn advice never stops training.
        """
        self.recorded = advice
        if advice.after_training:  # This replaces whatever the overseer has concluded.
            self._opinion = None
        stops = (acts_on_advice or advice.is_from_person) and not advice.withdrawn
        self._effect = _Effect.STOPS if stops else _Effect.NONE

    def begin_period(self, overrules: bool) -> None:
        """Note that training starts again, so that earlier advice no longer stops it.

        If `overrules` is true, the overseer's earlier advice is also forgotten, and any further
        advice counts as new.
        """
        if overrules:
            self._opinion = None
            self._effect = _Effect.OVERRULED
        elif self._effect is _Effect.STOPS:
            self._effect = _Effect.NONE

    def abandon_after(self, step: int) -> None:
        """Withdraw the recorded advice if it came after `step`, to which training has gone back."""
        if self.recorded and (self.recorded.step or 0) > step:
            self.record(replace(self.recorded, withdrawn=True), acts_on_advice=False)

    def _standing(self) -> Advice | None:
        """Return the journal's latest advice, unless it is withdrawn or is a person's."""
        advice = self.recorded
        if advice is None or advice.withdrawn or advice.is_from_person:
            return None
        return advice
