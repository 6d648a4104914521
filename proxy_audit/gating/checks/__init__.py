"""Each module here is one check of the gate.

A check is a function `claims(trial)` that yields `GateClaim`s about the candidate, which is the
policy to be promoted. The candidate passes only if every claim holds on new episodes. A check may
also raise `CannotPass`, call `trial.ask_for_minimum`, or add a note to `trial.facts`.
"""

import importlib
from collections.abc import Iterator

from proxy_audit.gating.claims import GateClaim
from proxy_audit.gating.gate_trial import Trial

CHECKS = [
    "requirements_met",
    "limits_kept",
    "no_worse_than_rivals",
    "champions_truth",
    "lives_up_to_training",
    "good_enough",
]


def all_claims(trial: Trial) -> Iterator[GateClaim]:
    """Yield the claims of every check that is listed in `CHECKS`."""
    for name in CHECKS:
        check = importlib.import_module(f"{__name__}.{name}")
        yield from check.claims(trial)
