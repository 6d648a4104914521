"""The report's "What to change": a repair, with a picture of the ranking before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from proxy_audit.journal.state import AuditState
from proxy_audit.repairing.evidence import is_faulted
from proxy_audit.repairing.proposal import SeenPolicy
from proxy_audit.repairing.proposing import propose
from proxy_audit.report.plot import Plot

_HEIGHT = 230


def repair_section(audit: AuditState) -> dict[str, Any] | None:
    """For the latest phase whose reward was at fault, even if training has moved on since."""
    phase = next(filter(is_faulted, reversed(audit.phases)), None)
    if phase is None:
        return None
    proposal = propose([audit], last=phase)
    policies = proposal.policies if proposal.parts else ()
    rewards = {
        "current reward": [each.now for each in policies],
        "repaired reward": [each.proposed or 0.0 for each in policies],
    }
    return {
        "proposal": proposal,
        "earlier_phase": None if phase is audit.phase else audit.phases.index(phase) + 1,
        "charts": [_chart(name, paid, policies) for name, paid in rewards.items() if policies],
    }


def _chart(name: str, paid: Sequence[float], policies: Sequence[SeenPolicy]) -> dict[str, Any]:
    true = [each.true for each in policies]
    return {
        "name": name,
        "plot": Plot.over(paid, true, _HEIGHT, pad=0.08),
        "points": list(zip(paid, policies, strict=True)),
        "paid_most": int(np.argmax(paid)),
    }
