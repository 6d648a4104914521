"""This module keeps the audit's marks on an SB3 model, by which a resumed model is recognised.

The marks are plain data in one attribute of the model. SB3 saves and loads that attribute with the
others, so every checkpoint carries them.
"""

import zlib
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.audit.contract import Lineage
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import is_intact

ATTRIBUTE = "proxy_audit_marks"
"""The model's attribute of this name holds the marks, and checksums of the weights between calls of
`learn()`."""


class ModelMarks:
    """This class tells the audit where an SB3 model comes from.

    `set_parameters` can put another model's weights under this model's marks. So the weights get
    checksums when training ends, and the marks are void if most weights then change untrained.
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        self._model = model
        self._stored: dict[str, Any] = vars(model).setdefault(ATTRIBUTE, {"marks": {}})

    def seal(self) -> None:
        """Note the weights that the model has now, when the audit stops watching it."""
        self._stored["checksums"] = self._checksums()
        self._stored["updates"] = self._updates()

    def unseal(self) -> bool:
        """Return whether the weights have changed since `seal`, as training begins again.

        If the weights have been replaced, the model also loses its marks.
        """
        sealed = self._stored.pop("checksums", None)
        if sealed is None:
            return False
        changed = {name for name, value in self._checksums().items() if sealed.get(name) != value}
        # Biases do not count, since those of two unrelated models may both be zero.
        matrices = {name for name, each in self._model.policy.named_parameters() if each.ndim > 1}
        has_trained = self._stored.pop("updates") != self._updates()
        if not has_trained and 2 * len(changed & matrices) > len(matrices):
            self._stored["marks"].clear()
        return bool(changed)

    def lineage(self) -> Lineage:
        return Lineage(self._stored["marks"], self._has_weights_of)

    def _updates(self) -> int:
        return int(sb3_private.saved_updates(vars(self._model)))

    def _checksums(self) -> dict[str, int]:
        checksums = {}
        for name, weights in self._model.policy.named_parameters():
            as_bytes = weights.detach().cpu().flatten().view(torch.uint8)
            checksums[name] = zlib.crc32(as_bytes.numpy().tobytes())
        return checksums

    def _has_weights_of(self, snapshot: Snapshot) -> bool:
        if not is_intact(snapshot):
            return False
        _, parameters, _ = load_from_zip_file(snapshot.path, load_data=False, device="cpu")
        saved: Any = sb3_private.named_for_loading(self._model, parameters).get("policy")
        live = self._model.policy.state_dict()
        if not saved or saved.keys() != live.keys():
            return False
        tensors = {name: each for name, each in live.items() if torch.is_tensor(each)}
        return all(torch.equal(each.cpu(), saved[name]) for name, each in tensors.items())
