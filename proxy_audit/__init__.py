"""proxy-audit tells you when RL training raises a proxy reward while the true return falls.

`__init__.pyi` lists the public names. Each is imported on first use, so that importing the package
loads neither torch nor MLflow.
"""

import os

import lazy_loader

# Importing these registers the old module names and the bundled envs.
from proxy_audit import old_names, tasks  # noqa: F401

# This has to be set before any module imports MLflow, which then writes an id to the home folder.
# Its telemetry would also draw from Python's global generator, and so change a seeded run.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
