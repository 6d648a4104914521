"""This module finds the progress files of SB3, RLlib, OmniSafe and Spinning Up in a run's folder.

They are ordinary CSV or JSON Lines, so those formats read them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from proxy_audit.logs.formats import Format, delimited, json_logs
from proxy_audit.logs.handles import LogHandle
from proxy_audit.records.reading import RowKind

_FILE_NAMES = ("progress.csv", "progress.json", "progress.txt")


class ProgressFiles(Format):
    rewards: ClassVar[Mapping[str, RowKind]] = {
        "rollout/ep_rew_mean": RowKind.ROLLING_MEAN,  # SB3
        "eval/mean_reward": RowKind.MEAN,  # SB3
        "Metrics/EpRet": RowKind.MEAN,  # OmniSafe
        "AverageEpRet": RowKind.MEAN,  # Spinning Up
        "env_runners/episode_return_mean": RowKind.MEAN,  # RLlib
        "episode_reward_mean": RowKind.MEAN,  # RLlib
    }
    success_flags: ClassVar[Mapping[str, str]] = {
        "rollout/ep_rew_mean": "rollout/success_rate",
        "eval/mean_reward": "eval/success_rate",
    }
    env_steps = (
        "total_timesteps",  # SB3
        "timesteps_total",  # RLlib
        "num_env_steps_sampled_lifetime",  # RLlib
        "TotalEnvSteps",  # OmniSafe
        "TotalEnvInteracts",  # Spinning Up
    )

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        by_name = {path.name.lower(): path for path in files}
        found = [by_name[name] for name in _FILE_NAMES if name in by_name]
        handles = []
        for path in found:
            reader = json_logs.FORMAT if json_logs.FORMAT.recognises(path) else delimited.FORMAT
            handles.append(reader.handle([path]))
        return handles


FORMAT = ProgressFiles()
