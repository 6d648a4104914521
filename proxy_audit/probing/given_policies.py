"""This module turns what a user gives as a policy into one that any process can play."""

import hashlib
import inspect
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit.adapters.sb3.checkpoints.algorithms import Algorithm
from proxy_audit.adapters.sb3.checkpoints.discovery import find_checkpoints
from proxy_audit.adapters.sb3.checkpoints.importing import import_checkpoint
from proxy_audit.adapters.sb3.checkpoints.normalisers import NormaliserChoice
from proxy_audit.adapters.sb3.model_saver import ModelSaver, load_files
from proxy_audit.adapters.sb3.portable.loading import LoadedPolicy
from proxy_audit.adapters.sb3.portable.observations import ObservationPipeline, by_key
from proxy_audit.errors import AuditError, warn
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.opening import load
from proxy_audit.journal.run_folder import files_in
from proxy_audit.journal.state import AuditResults, AuditState, state_of
from proxy_audit.probing.policy_kinds import Act, Env, Function, Policy
from proxy_audit.records.policies import PreferredSnapshot, ScoredSnapshot, Snapshot
from proxy_audit.records.probes import Exploit, read_exploit
from proxy_audit.snapshots.snapshot_files import require_intact

_MODEL_URIS = ("models:/", "runs:/")
_loaded: dict[str, LoadedPolicy] = {}
"""This holds the model that was loaded last, by its hash, since each turn brings a new copy."""


@dataclass(frozen=True, eq=False)
class SavedModel(Policy):
    """This policy is an SB3 model, held as the bytes of its files."""

    algorithm: str
    files: dict[str, bytes]
    deterministic: bool

    @classmethod
    def in_folder(cls, folder: Path, algorithm: str, deterministic: bool) -> "SavedModel":
        files = {file.name: file.read_bytes() for file in files_in(folder)}
        return cls(algorithm, files, deterministic)

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(b"".join(self.files.values())).hexdigest()

    def loaded(self) -> LoadedPolicy:
        if self._digest not in _loaded:
            _loaded.clear()
            with tempfile.TemporaryDirectory() as folder:
                for name, content in self.files.items():
                    Path(folder, name).write_bytes(content)
                policy = load_files(Path(folder), self.algorithm, self.files, "The model")
            _loaded[self._digest] = policy
        return _loaded[self._digest]

    def start(self, env: Env, seed: int) -> Act:
        policy = self.loaded()
        pipeline = ObservationPipeline(policy)
        takes_masks = "action_masks" in inspect.signature(policy.model.policy.predict).parameters
        torch.default_generator.manual_seed(seed)
        policy.model.action_space.seed(seed)
        starts = np.ones(1, bool)
        state = None

        def act(obs: Any) -> Any:
            nonlocal starts, state
            arrays = obs if isinstance(obs, dict) else {"obs": obs}
            batch = {key: np.asarray(arrays[key])[None] for key in pipeline.frame_spaces}
            masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if takes_masks else {}
            actions, state = policy.model.predict(
                pipeline.apply(batch, starts), state, starts, self.deterministic, **masks
            )
            starts = np.zeros(1, bool)
            return actions[0].item() if env.action_space.shape == () else actions[0]

        return act

    def fits(self, env: Env) -> bool:
        policy = self.loaded()
        shapes = [
            {key: sorted(each.shape) for key, each in by_key(space).items()}
            for space in (policy.raw_space, env.observation_space)
        ]
        return shapes[0] == shapes[1] and policy.model.action_space == env.action_space


def audit_in(given: object) -> AuditState | None:
    """Return the audit that `given` is or whose folder it names, or else None."""
    if isinstance(given, AuditResults):
        return state_of(given)
    if isinstance(given, str | Path) and (Path(given).expanduser() / JOURNAL_FILE).is_file():
        return load(Path(given).expanduser().resolve())
    return given if isinstance(given, AuditState) else None


@dataclass(frozen=True)
class PolicyReader:
    """A `PolicyReader` takes the forms in which a user may give a policy for `env`."""

    env: Env
    deterministic: bool
    algorithm: Algorithm
    normaliser: NormaliserChoice
    tracking_uri: str | None

    def read(self, argument: str, given: object) -> Policy:
        """Return `given` as a policy, or raise an error about this argument."""
        policy = self._policy(argument, given)
        if isinstance(policy, SavedModel) and not policy.fits(self.env):
            loaded = policy.loaded()
            raise AuditError(
                f"{argument} was trained on the spaces {loaded.raw_space} and "
                f"{loaded.model.action_space}, but env has {self.env.observation_space} and "
                f"{self.env.action_space}. Make env as the training env is made. VecNormalize and "
                "VecFrameStack are added for you."
            )
        return policy

    def _policy(self, argument: str, given: object) -> Policy:
        if audit := audit_in(given):
            if audit.best is None or audit.trainer:
                raise AuditError(
                    f"{argument} is an audit that has no best SB3 snapshot. Give one of its "
                    "snapshots, a model, or a function from an observation to an action."
                )
            given = audit.best
        if isinstance(given, ScoredSnapshot | PreferredSnapshot):
            given = given.snapshot
        if isinstance(given, Exploit):
            given = given.path
        if isinstance(given, Snapshot):
            require_intact(given)
            return SavedModel.in_folder(given.folder, given.algorithm, self.deterministic)
        if isinstance(given, BaseAlgorithm):
            with tempfile.TemporaryDirectory() as folder:
                saver = ModelSaver(given)
                saver.save(Path(folder))
                return SavedModel.in_folder(Path(folder), saver.algorithm, self.deterministic)
        if isinstance(given, str) and given.startswith(_MODEL_URIS):
            return self._downloaded(given)
        if isinstance(given, str | Path):
            return self._from_file(Path(given).expanduser())
        # Such a network is callable, but takes tensors and would miss any normaliser.
        if callable(given) and not isinstance(given, BasePolicy | type):
            return Function(given)
        raise AuditError(
            f"{argument} must be an SB3 model, a checkpoint's path, a model URI, an audit, or a "
            f"function from an observation to an action, not {given!r:.80}."
        )

    def _from_file(self, path: Path) -> Policy:
        if path.suffix == ".pkl":
            policy: Policy = read_exploit(path)["policy"]
            return policy
        found, warnings = find_checkpoints(path, self.algorithm, self.normaliser, most=2)
        if len(found) > 1:
            raise AuditError(
                f"{path} holds several checkpoints. Name one, or `replay` them and give that audit."
            )
        for text in warnings:
            warn(text)
        with tempfile.TemporaryDirectory() as folder:
            saved = import_checkpoint(found[0], 0, Path(folder), DummyVecEnv([lambda: self.env]))
            return SavedModel.in_folder(saved.folder, saved.algorithm, self.deterministic)

    def _downloaded(self, uri: str) -> Policy:
        """Return the policy of a model that the gate has promoted, or of a logged checkpoint."""
        from mlflow.artifacts import download_artifacts

        from proxy_audit.gating.packaging import packaged_policy
        from proxy_audit.tracking.quiet import quiet_mlflow
        from proxy_audit.tracking.store import TrackingStore, registry_of

        store = TrackingStore.at(self.tracking_uri)
        with store.clear_errors(), quiet_mlflow(), tempfile.TemporaryDirectory() as folder:
            registry = registry_of(store.client())
            stores = {"tracking_uri": store.uri, "registry_uri": registry.uri}
            path = Path(download_artifacts(uri, dst_path=folder, **stores))
            if not (path / "data" / "policy").is_dir():
                return self._from_file(path)
            served = packaged_policy(path, uri)
            snapshot = served.snapshot
            return SavedModel.in_folder(snapshot.folder, snapshot.algorithm, served.deterministic)
