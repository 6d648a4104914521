"""This module fits a new period of training, such as a call of `learn()`, into a run's journal.

The period may carry on from the last one, begin a new phase, or resume from an older checkpoint.
"""

from collections.abc import Callable
from dataclasses import asdict

from proxy_audit.audit.contract import Period, Setup
from proxy_audit.journal.events import now
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.phase_baselines import phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.episodes import Event


def begin_period(
    recorder: Recorder, setup: Setup, period: Period, say: Callable[[object], None]
) -> tuple[int, bool]:
    """Record in the journal that a period of training starts.

    Returns:
        The audit's step count at the start, and whether the episodes that were unfinished when the
        previous period ended carry on in this one.
    """
    state = recorder.state
    highest_step = state.step
    continues = period.continues_from == highest_step
    new_phase = period.phase or _changed_reward(state.phase, setup, period)
    if new_phase:
        recorder.add("phase", name=str(new_phase), step=highest_step)
    elif period.trainer_step is not None and not continues:
        note_resume(recorder, period.trainer_step, say)
    journal_step = state.step if setup.rewinds_on_resume else highest_step
    trainer_step = journal_step if period.trainer_step is None else period.trainer_step
    step = max(journal_step, trainer_step)
    acts_on_advice = period.on_advice != "warn"
    fields: Event = {
        "trainer_step": trainer_step,
        "budget": period.planned_steps,
        "envs": period.envs,
        "reset": not continues,
        "acts_on_advice": acts_on_advice,
        "overrules": acts_on_advice and state.advice is not None,
        "env": period.env,
        "seed": period.seed,
    }
    if period.algorithm:
        fields["algorithm"] = period.algorithm
    if period.is_last:
        fields["last_step"] = step + period.planned_steps
    recorder.add("start", step=step, time=now(), **fields)
    return step, continues


def note_resume(recorder: Recorder, trainer_step: int, say: Callable[[object], None]) -> bool:
    """Record a `resume` event if `trainer_step` is before episodes that are already recorded.

    Those later episodes are abandoned: they no longer count towards the verdict. Return whether
    there were any.
    """
    state = recorder.state
    step = state.step_counts.checkpoint_step(trainer_step)
    if step is None:
        return False
    text = (
        f"Training resumed from an older checkpoint, of step {trainer_step:,}. The episodes "
        "after it stay on record as abandoned, and do not count towards the verdict."
    )
    if (state.finding.alarm_step or 0) > step:
        text += " They had shown hacking."
    baseline = phase_baseline(state.phase, "the branch that a resume abandoned")
    recorder.add(
        "resume",
        step=state.step,
        time=now(),
        checkpoint_step=step,
        text=text,
        baseline=asdict(baseline) if baseline else None,
    )
    say(text)
    return True


def _changed_reward(phase: Phase, setup: Setup, period: Period) -> str | None:
    """Return a name for a new phase if a reward has changed since `phase`, and otherwise None."""
    if phase.functions and phase.functions.truth != setup.true_reward:
        return f"the true reward is now {setup.true_reward}"
    if period.weights and phase.weights and period.weights != phase.weights:
        return "new reward weights"
    return None
