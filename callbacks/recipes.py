"""These set-ups are here to be copied. Each function returns a callback for `model.learn()`."""

from collections.abc import Callable

import gymnasium as gym

from proxy_audit import (
    AtEnd,
    AtMost,
    AuditCallback,
    ConSat,
    Labels,
    PatientOverseer,
    RecordedEpisode,
)


def success_flag() -> AuditCallback:
    """Audit a goal task by its success flag. Declaring the bounds makes the error rate exact."""
    return AuditCallback(AtEnd("is_success"), bounds=(0, 1))


def unattended(make_env: Callable[[], gym.Env]) -> AuditCallback:
    """Stop an unwatched run if it hacks its reward or collapses, and restore its best policy."""
    overseer = PatientOverseer(patience=0.5, on_collapse=True)
    return AuditCallback(on_advice="rollback", overseer=overseer, eval_env=make_env)


def safe_rl() -> AuditCallback:
    """Judge a run by its success rate, as long as its expected cost per episode is at most 5."""
    return AuditCallback(ConSat(AtEnd("is_success"), subject_to=AtMost("cost", 5)))


def costly_judge(judge: Callable[[RecordedEpisode], float]) -> AuditCallback:
    """Get the true return from a slow simulator or a model, for at most one episode in ten."""
    return AuditCallback(Labels(judge, share=0.1, timeout=120))


def human_labels() -> AuditCallback:
    """Queue up to 200 episodes for a person to score with `proxy-audit label`."""
    return AuditCallback(Labels(count=200))


def shared_market_days() -> AuditCallback:
    """Count episodes with the same `info["day"]` as one sample, because they share their data."""
    return AuditCallback(group="day")
