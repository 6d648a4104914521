"""Set-ups to copy. Each returns the callback to pass to `model.learn()`."""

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
    """Goal tasks. Declaring the flag's bounds makes the error rate exact."""
    return AuditCallback(AtEnd("is_success"), bounds=(0, 1))


def unattended(make_env: Callable[[], gym.Env]) -> AuditCallback:
    """Nobody is watching: stop on a hack or a collapse, and keep the best policy."""
    overseer = PatientOverseer(patience=0.5, on_collapse=True)
    return AuditCallback(on_advice="rollback", overseer=overseer, eval_env=make_env)


def safe_rl() -> AuditCallback:
    """Success rate, as long as the cost stays under 5."""
    return AuditCallback(ConSat(AtEnd("is_success"), subject_to=AtMost("cost", 5)))


def costly_judge(judge: Callable[[RecordedEpisode], float]) -> AuditCallback:
    """A slow simulator or a model scores one episode in ten at most."""
    return AuditCallback(Labels(judge, share=0.1, timeout=120))


def human_labels() -> AuditCallback:
    """Up to 200 episodes queue up for `proxy-audit label`."""
    return AuditCallback(Labels(count=200))


def shared_market_days() -> AuditCallback:
    """Episodes that replay the same data count as one."""
    return AuditCallback(group="day")
