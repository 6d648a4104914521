"""These values carry advice to shut training down. An overseer is the rule that gives it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Values:
    """An overseer rates two choices, going on with training and shutting it down.

    This class holds both values, and the overseer's reason. Shutdown is advised when `going_on` is
    below `shutting_down`.
    """

    going_on: float
    shutting_down: float
    reason: str = ""


@dataclass(frozen=True)
class Advice:
    """An `Advice` is a recommendation to shut training down.

    `going_on` and `shutting_down` are the values that the overseer, which is the stopping rule, put
    on continuing and on stopping. Both are None if a person asked for the shutdown.
    """

    reason: str
    episode: int
    step: int | None
    going_on: float | None = None
    shutting_down: float | None = None
    withdrawn: bool = False
    """This is True if the evidence behind the advice has since gone."""
    after_training: bool = False
    """This is True if training ended for another reason while a hack stood, or on a policy that
    breaks a limit. The advice is then to go back to an earlier policy."""

    @property
    def is_from_person(self) -> bool:
        """Return whether a person asked for the shutdown, and not the overseer."""
        return self.going_on is None

    def __str__(self) -> str:
        where = f"episode {self.episode:,}" if self.step is None else f"step {self.step:,}"
        if self.withdrawn:
            action = "roll back" if self.after_training else "shut down"
            return f"The advice of {where} to {action} is withdrawn: its cause has gone."
        if self.after_training:
            return f"A rollback is advised at {where}: {self.reason}"
        return f"Shutdown advised at {where}: {self.reason}"
