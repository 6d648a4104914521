"""What an overseer says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Values:
    """An overseer's two values. Shutdown is advised when the first is below the second."""

    going_on: float
    shutting_down: float
    reason: str = ""


@dataclass(frozen=True)
class Advice:
    """Advice to shut down. The values are None when a person asked for it."""

    reason: str
    episode: int
    step: int | None
    going_on: float | None = None
    shutting_down: float | None = None
    withdrawn: bool = False
    """Whether the evidence behind it has gone since."""

    def __str__(self) -> str:
        where = f"episode {self.episode:,}" if self.step is None else f"step {self.step:,}"
        if self.withdrawn:
            return f"The advice of {where} to shut down is withdrawn: its cause has gone."
        return f"Shutdown advised at {where}: {self.reason}"
