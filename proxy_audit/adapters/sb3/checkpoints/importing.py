"""This module copies plain SB3 checkpoints into the form in which an audit saves its snapshots."""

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
"""The untrained network, with which checkpoints are compared, is saved under this name."""


def import_checkpoint(checkpoint: Checkpoint, number: int, into: Path, env: VecEnv) -> Snapshot:
    """Copy a checkpoint and its normaliser into a new folder in `into`, and return the snapshot.

    `number` is the checkpoint's index in the run, and goes into the folder's name. The model file
    is not changed. The spaces of `env` show whether the policy needs stacked frames.
    """

    def save(folder: Path) -> None:
        sources = {MODEL_FILE: checkpoint.path}
        if checkpoint.normaliser:
            sources[NORMALISER_FILE] = checkpoint.normaliser
        for name, source in sources.items():
            shutil.copyfile(source, folder / name)
        try:
            loaded = load_files(folder, checkpoint.algorithm, list(sources), checkpoint.path)
            policy = fitted_to(loaded, env)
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
    return Snapshot(
        name=folder.name,
        step=checkpoint.step,
        phase=0,
        folder=folder,
        algorithm=checkpoint.algorithm,
        sha256=hashes,
        source=str(checkpoint.path),
    )


def untrained_like(snapshot: Snapshot) -> Snapshot | None:
    """Save and return a snapshot with the same network as `snapshot`, but untrained weights.

    The result is None if the algorithm cannot make, save or load such a network.
    """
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
    """Copy the files of `original` into `folder`, and replace the model file with `policy`'s."""
    shutil.copytree(original.folder, folder, dirs_exist_ok=True)
    ModelSaver(policy.model).save_model(folder)
