"""This module reads what an SB3 model file says about itself, without unpickling anything."""

import json
import zipfile
import zlib
from pathlib import Path

from proxy_audit.adapters.sb3.checkpoints.lineage import SavedModel, step_in_name
from proxy_audit.errors import AuditError

_READ_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, ValueError, TypeError, AttributeError)


class NoModel(AuditError):
    """This error says that a .zip file is readable, but holds no SB3 model."""


def read_model(path: Path) -> SavedModel:
    """Read the attributes and the step of the SB3 model file at `path`, without unpickling it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise NoModel(
                    f"{path} is not a model that SB3 saved. Give the .zip of model.save()."
                )
            data = json.loads(archive.read("data"))
            weights = archive.getinfo("policy.pth").CRC
        step = step_in_name(path)
        if step is None:
            step = int(data.get("num_timesteps", 0))
        return SavedModel(path, data, weights, step)
    except NoModel:
        raise
    except _READ_ERRORS as error:
        raise AuditError(f"{path} is damaged, or is not an SB3 checkpoint ({error}).") from None
