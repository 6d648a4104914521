"""proxy-audit tells you when RL training raises a proxy reward while the true return falls.

`__init__.pyi` lists the public names. Each is imported on first use, so that importing the package
loads neither torch nor MLflow.
"""

import lazy_loader

# Importing these registers the old module names and the bundled envs.
from proxy_audit import old_names, tasks  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
