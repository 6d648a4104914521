"""Turning a checkpoint that was saved with no audit into a snapshot."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.checkpoints.discovery import Checkpoint
from proxy_audit.adapters.sb3.model_saver import ModelSaver, load_files, load_model
from proxy_audit.adapters.sb3.portable.loading import MODEL_FILE, NORMALISER_FILE, LoadedPolicy
from proxy_audit.adapters.sb3.vec_wrappers import fitted_to
from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import snapshot_name, write_snapshot

UNTRAINED = "0-step-0"


def import_checkpoint(checkpoint: Checkpoint, number: int, into: Path, env: VecEnv) -> Snapshot:
    """The model's file is copied as it is. `env` shows whether its frames were stacked."""

    def save(folder: Path) -> None:
        files = {MODEL_FILE: checkpoint.path, NORMALISER_FILE: checkpoint.normaliser}
        for name, source in files.items():
            if source:
                shutil.copyfile(source, folder / name)
        copied = [name for name, source in files.items() if source]
        try:
            policy = fitted_to(
                load_files(folder, checkpoint.algorithm, copied, checkpoint.path), env
            )
        except AuditError as error:
            used = f"the algorithm {checkpoint.algorithm}"
            if checkpoint.normaliser:
                used += f" and the normaliser {checkpoint.normaliser}"
            raise AuditError(
                f"{error} Also check that {checkpoint.path} goes with {used}."
            ) from error
        ModelSaver(policy.model).save_extras(folder, policy)

    folder = into / snapshot_name(number, checkpoint.step)
    hashes = write_snapshot(folder, save)
    source = str(checkpoint.path)
    return Snapshot(folder.name, checkpoint.step, 0, folder, checkpoint.algorithm, hashes, source)


def untrained_like(snapshot: Snapshot) -> Snapshot | None:
    """The same network with new weights. None for an algorithm that cannot make them so."""
    policy = load_model(snapshot)
    folder = snapshot.folder.with_name(UNTRAINED)
    try:
        with generators_preserved():
            seed_generators(0)
            sb3_private.reinitialise(policy.model)
        hashes = write_snapshot(folder, partial(_save_beside, snapshot, policy))
        untrained = replace(snapshot, name=UNTRAINED, step=0, folder=folder, sha256=hashes)
        load_model(untrained)
    except Exception:
        return None
    return replace(untrained, source=None)


def _save_beside(original: Snapshot, policy: LoadedPolicy, folder: Path) -> None:
    shutil.copytree(original.folder, folder, dirs_exist_ok=True)
    ModelSaver(policy.model).save_model(folder)
