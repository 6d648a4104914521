"""This module says what a trainer's adapter supplies so that saved policies can be evaluated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from proxy_audit.envs.filming import Film
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import RecordedEpisode
from proxy_audit.records.policies import Snapshot

ActionMode = Literal["deterministic", "stochastic", "exploring", "random"]
"""This says how a policy chooses its actions. A deployed policy is "deterministic" or "stochastic".
An "exploring" policy acts as it did in training, with any exploration noise. The gate also asks for
"random" actions, to see what an env can report."""


def served_mode(deterministic: bool) -> ActionMode:
    """Return the way in which a policy chooses its actions once it is deployed."""
    return "deterministic" if deterministic else "stochastic"


@dataclass(frozen=True)
class Batch:
    """A `Batch` asks one snapshot for `count` episodes, on the seeds from `first_seed` on."""

    snapshot: Snapshot
    first_seed: int
    count: int
    mode: ActionMode


@dataclass(frozen=True, eq=False)
class EpisodeTrace:
    """An `EpisodeTrace` follows one evaluation episode step by step, for the report."""

    episode: Event
    totals: list[tuple[float, dict[str, float]]]
    """Each entry has the running total of the proxy reward, and of each of its terms. The first
    entry is from before the first step, and there is one more for each step."""
    film: Callable[[], Film]
    """This function returns a video of the episode, or raises an `AuditError` that says why there
    is none."""


class PolicyPlayer(ABC):
    """A `PolicyPlayer` loads saved policies and plays episodes. A subclass needs only `play`."""

    batch_size: int | None = None
    """If this is set, the player is only asked for batches of exactly this many episodes."""
    may_confirm = True
    """If this is false, the audit does not use this player to confirm a suspected hack."""
    has_true_returns = True
    """If this is false, the player's episodes have no true return, and serve only to be shown."""

    @abstractmethod
    def play(self, batch: Batch) -> list[Event]:
        """Play one episode for each seed of the batch, and return the episodes in that order.

        The list may go on with extra episodes for the seeds that follow. An episode is a dict with
        `proxy_return` and `true_return`, and optionally `length` and `parts`. Equal seeds must give
        equal conditions. Playing must not change the random numbers that training draws.
        """

    def play_all(self, batches: Sequence[Batch]) -> Iterator[tuple[Batch, list[Event]]]:
        """Yield each batch with its episodes, in any order. A subclass may use several cores."""
        for batch in batches:
            yield batch, self.play(batch)

    def trace(self, snapshot: Snapshot, seed: int) -> EpisodeTrace | None:
        """Play one episode with training's exploration noise, and return a record of each step.

        The result is None if this player cannot record steps.
        """
        return None

    def try_out(self, snapshot: Snapshot) -> str | None:
        """Play briefly as training starts, so that faults show early. Return a warning or None.

        If this raises a `SetUpError`, training does not start. Any other error becomes a warning.
        """
        self.play(Batch(snapshot, 0, 1, "exploring"))
        return None


@dataclass(frozen=True, eq=False)
class Recording:
    """A `Recording` is one evaluation episode, with all that a judge or a person may look at."""

    seed: int
    event: Event
    episode: RecordedEpisode
    film: Film | None


class RecordingPlayer(PolicyPlayer):
    """A player of this kind also records whole episodes, so that they can be compared."""

    why_no_films: str | None = None

    @abstractmethod
    def record(self, batch: Batch, with_films: bool) -> Iterator[Recording]:
        """Play one episode for each seed of the batch, and yield them in that order."""


class CheckablePlayer(PolicyPlayer):
    """A player of this kind also lets the promotion gate test whether the env suits a policy."""

    @abstractmethod
    def fits(self, snapshot: Snapshot) -> bool:
        """Return whether the env has the policy's observation space and action space."""

    @abstractmethod
    def has_fixed_seed(self) -> bool:
        """Return whether the env is known to ignore the seed it is given, and use a fixed one."""

    @abstractmethod
    def observations_differ(self, snapshot: Snapshot, first_seed: int) -> bool:
        """Return whether the deterministic policy's observations differ between any two seeds."""


@dataclass(frozen=True)
class Meter:
    """A `Meter` counts the cost of evaluation episodes, and raises if they cost too much."""

    count_steps: Callable[[int], None]
    """Call this with the number of env steps just taken. It raises once the total is far over the
    budget."""
    count_label: Callable[[], None]
    """Call this before each call of a judge. It raises once the label budget is spent."""
    is_shutdown_requested: Callable[[], bool]
    """This function says whether a person is waiting for training to stop."""


OpenPlayer = Callable[[Meter], AbstractContextManager[PolicyPlayer | None]]
"""A function of this type returns a context manager that opens a `PolicyPlayer`. Entering it gives
None if no player can be made."""
