"""This package implements Nelson's Algorithm 1, in which an agent learns when to shut down.

An overseer advises the agent, and the agent is free to ignore the advice. The manual is
docs/corrigibility.md.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
