"""This package analyses the rewards of a small MDP exactly, before any training.

The manual is docs/exact.md.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
