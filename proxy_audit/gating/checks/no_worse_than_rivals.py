"""This check requires the policy that is to be promoted to be no worse than two rivals.

They are its run's best snapshot, and the champion, which is the model that is in production now.
The policy's true return may trail each rival's by at most the gate's `margin`. A rival that breaks
a requirement of the model does not count.
"""

from collections.abc import Iterator

from proxy_audit.gating.claims import ACCEPT, RETRAIN, GateClaim, leads
from proxy_audit.gating.gate_trial import Trial

_RIVALS = (
    ("best", "the run's best snapshot", 'Gate the candidate "best" instead.'),
    ("champion", "the champion", f"Keep the champion, or train further. {RETRAIN}"),
)


def claims(trial: Trial) -> Iterator[GateClaim]:
    for role, title, next_step in _RIVALS:
        if role not in trial.policies:
            continue
        if trial.is_candidate(role):
            trial.facts.append(f"The candidate is {title}.")
            continue
        rival = trial.required(role, "Gate under another name.")
        if trial.is_disqualified(rival, title):
            continue
        text = f"the candidate's true return is no worse than that of {title}, within the margin"
        yield leads(trial, rival, title, -trial.margin, text, f"{next_step} {ACCEPT}")
