"""Exact answers for small tasks, before any training. docs/exact.md is the manual."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
