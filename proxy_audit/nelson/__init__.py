"""Nelson's Algorithm 1: an agent that learns when to follow advice to shut down."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
