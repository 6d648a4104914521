"""What fresh episodes have cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Spending:
    """Over a whole run. `labels` counts the episodes that a judge had to label."""

    episodes: int = 0
    steps: int = 0
    labels: int = 0

    def plus(self, episodes: int, steps: int, labels: int) -> "Spending":
        return Spending(self.episodes + episodes, self.steps + steps, self.labels + labels)

    def in_words(self, planned_steps: int) -> str:
        words = f"The audit has played {self.episodes:,} fresh episodes"
        if self.steps:
            words += f". Their {self.steps:,} steps add {self.steps / planned_steps:.1%} to "
            words += "those planned for training"
        return words + (f". They took {self.labels:,} labels." if self.labels else ".")
