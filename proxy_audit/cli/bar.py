"""One progress bar across several calls of `learn`."""

from rich.console import Console
from rich.progress import Progress
from stable_baselines3.common.callbacks import BaseCallback


class TrainingBar(BaseCallback):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self._progress = Progress(console=Console(soft_wrap=True), refresh_per_second=4)
        self._task = self._progress.add_task("Training", total=steps)

    def __enter__(self) -> "TrainingBar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def _on_step(self) -> bool:
        self._progress.update(self._task, completed=self.num_timesteps)
        return True
