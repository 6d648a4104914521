"""This module lists the checkpoints that trainers have saved beside a log. It loads none."""

import json
import pickletools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TRAINER_STATE = "trainer_state.json"
_SUBFOLDERS = (
    *(".", "checkpoints", "checkpoint", "ckpt", "models", "torch_save"),
    *("_actor", "ckpt/_actor", "checkpoints/_actor"),
)
"""Checkpoints are sought in these places, relative to the log's folder."""
_WEIGHTS = ("*.safetensors", "*model*.bin", "*model*.pt", "*.distcp")
"""Hugging Face, DeepSpeed, FSDP and Megatron save a model's weights in files with these names."""
_LOOP_COUNTERS = ("iteration", "iter", "update", "epoch", "episode", "round", "generation")
"""People's own scripts may number their checkpoints by any of these."""


@dataclass(frozen=True)
class Naming:
    """A `Naming` says how one trainer names its checkpoints, and what their numbers count."""

    pattern: str
    """A checkpoint's name matches this. A group "run" tells apart runs that share a folder."""
    counters: tuple[str, ...]
    """The trainer logs what the numbers count in one of these columns."""
    plain_counters: tuple[str, ...] = ()
    """These columns may count the same, but other trainers use their names for other things."""
    offset: int = 0
    """A checkpoint's number exceeds the counter in its row of the log by this much."""
    weights: tuple[str, ...] = _WEIGHTS
    """A checkpoint that is a folder holds the policy if one of these globs matches within it."""

    def holds_policy(self, source: str) -> bool:
        """Return whether a checkpoint still has its weights, which are often deleted for space."""
        if self is _TINKER:  # Its weights are on a server.
            return True
        path = Path(source)
        files = (file for name in self.weights for file in path.rglob(name))
        return path.is_file() or any(file.is_file() for file in files)


TRL = Naming(
    r"checkpoint-(?P<number>\d+)", ("train/global_step",), ("global_step", "step", *_LOOP_COUNTERS)
)
SB3 = Naming(
    r"(?P<run>.*)_(?P<number>\d+)_steps\.zip",
    ("time/total_timesteps", "total_timesteps"),
    ("global_step", "timesteps", "step"),
)
_VERL = Naming(
    r"global_step_(?P<number>\d+)",
    ("training/global_step",),
    ("step", "_step"),
    weights=tuple(f"actor/**/{name}" for name in _WEIGHTS),
)
_OPENRLHF = Naming(
    r"global_step(?P<number>\d+)(_hf)?", ("train/global_step",), ("global_step", "step")
)
_RSL_RL = Naming(
    r"model_(?P<number>\d+)\.pt", (), ("step", "_step", "global_step", *_LOOP_COUNTERS)
)
_OMNISAFE = Naming(r"epoch-(?P<number>\d+)\.pt", ("Train/Epoch",), offset=1)
_RLLIB = Naming(
    r"checkpoint_\d{6}", ("training_iteration", "ray/tune/training_iteration"), weights=("*.pkl",)
)
_TINKER = Naming(r"checkpoints\.jsonl", ("progress/batch",), ("step",))


@dataclass(frozen=True)
class Saved:
    """This class holds a series of checkpoints that seem to come from one training."""

    naming: Naming
    sources: dict[int, str]
    """This maps each checkpoint's number to its path, or for Tinker to its address."""


def saved_in(folder: Path) -> list[Saved]:
    """Return each series of checkpoints in a log's folder, or in its usual subfolders."""
    found: dict[tuple[Naming, str], dict[int, str]] = {}
    for place in (folder / name for name in _SUBFOLDERS):
        entries = sorted(place.iterdir()) if place.is_dir() else []
        for entry in entries:
            for naming, run, number, source in _checkpoints_at(entry):
                # OpenRLHF keeps each checkpoint in two forms, and in two folders.
                series = "" if naming is _OPENRLHF else str(place / run)
                found.setdefault((naming, series), {}).setdefault(number, source)
    return [Saved(naming, sources) for (naming, _), sources in found.items()]


def _checkpoints_at(path: Path) -> Iterator[tuple[Naming, str, int, str]]:
    """Yield the naming, the run's name, the number and the source of each checkpoint at a path."""
    for naming in (TRL, SB3, _VERL, _OPENRLHF, _RSL_RL, _OMNISAFE):
        if match := re.fullmatch(naming.pattern, path.name):
            yield naming, match.groupdict().get("run", ""), int(match["number"]), str(path)
    if re.fullmatch(_RLLIB.pattern, path.name) and (iteration := _rllib_iteration(path)):
        yield _RLLIB, "", iteration, str(path)
    if re.fullmatch(_TINKER.pattern, path.name):
        for batch, address in _tinker_addresses(path).items():
            yield _TINKER, "", batch, address


def _rllib_iteration(checkpoint: Path) -> int | None:
    """Return the training iteration of an RLlib checkpoint, whose name only counts checkpoints.

    The iteration is in a pickle. Its opcodes are listed and never run, so nothing is unpickled.
    """
    try:
        with (checkpoint / "algorithm_state.pkl").open("rb") as file:
            previous = None
            for opcode, argument, _ in pickletools.genops(file):
                if previous == "training_iteration" and opcode.name.startswith("BININT"):
                    return argument
                if opcode.name not in ("MEMOIZE", "BINPUT", "LONG_BINPUT", "FRAME"):
                    previous = argument
    except (OSError, ValueError):
        pass
    return None


def _tinker_addresses(path: Path) -> dict[int, str]:
    """Map each batch in Tinker's list of checkpoints to the address of its lasting checkpoint."""
    addresses = {}
    for line in path.read_bytes().splitlines():
        try:
            record = json.loads(line)
            address = record.get("state_path") or record["sampler_path"]
            if not record.get("rolling"):  # Each rolling checkpoint is deleted by the next.
                addresses[int(record["batch"])] = str(address)
        except (ValueError, TypeError, KeyError, AttributeError):
            continue
    return addresses
