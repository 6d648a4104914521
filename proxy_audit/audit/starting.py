"""This module fits a new period of training, such as a call of `learn()`, into a run's journal.

The period may carry on from the last one, begin a new phase, resume from an older checkpoint, or
bring a new model.
"""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from proxy_audit.audit.contract import Period, Setup
from proxy_audit.audit.model_identity import is_another_model, known_mark, leave_mark
from proxy_audit.envs.named_parts import store_parts
from proxy_audit.journal.events import now
from proxy_audit.journal.phase_baselines import phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.state import AuditState
from proxy_audit.records.episodes import Event

Say = Callable[[object], None]


def begin_period(
    recorder: Recorder, setup: Setup, period: Period, mark: str, say: Say
) -> tuple[int, bool]:
    """Record in the journal that a period of training starts, and leave `mark` on the model.

    Returns:
        The audit's step count at the start, and whether the episodes that were unfinished when the
        previous period ended carry on in this one.
    """
    state = recorder.state
    highest_step = state.step
    continues = period.continues_from == highest_step
    new_phase = period.phase or _changed_reward(state, setup, period)
    if is_another_model(state, period):
        continues = False
        _note_new_model(recorder, period.phase, say)
    elif new_phase:
        recorder.add("phase", name=str(new_phase), step=highest_step)
    elif not continues:
        _note_resume(recorder, _checkpoint_step(state, period), say)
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
        "overrules": acts_on_advice and state.oversight.advice.is_in_force,
        "env": period.env,
        "seed": period.seed,
        "true_reward": setup.true_reward,
        **terms_of(setup, state.run_dir),
    }
    if period.lineage:
        fields["mark"] = mark
    if period.algorithm:
        fields["algorithm"] = period.algorithm
    if period.is_last:
        fields["last_step"] = step + period.planned_steps
    recorder.add("start", step=step, time=now(), **fields)
    if period.lineage:
        leave_mark(state, period.lineage.marks, mark, step)
    return step, continues


def terms_of(setup: Setup, run_dir: Path) -> Event:
    """Return the fields of a `start` event on the user's `Comparisons`, `Labels` and parts.

    The parts are stored in the run folder, and the event gets their hash.
    """
    terms: Event = {}
    if given := setup.comparisons:
        terms["comparisons"] = {"count": given.count, "judge": given.judge_name}
    if setup.labels:
        terms["labels"] = True
    if setup.named_parts:
        terms["proxy_parts"] = store_parts(setup.named_parts, run_dir)
    return terms


def place_first_episodes(recorder: Recorder, step: int, say: Say) -> bool:
    """Record a resume or a new model, if a period's first episodes begin at an earlier `step`.

    This serves trainers that give no step count before their first episodes. Return whether
    anything was recorded.
    """
    counts = recorder.state.step_counts
    if counts.starts_over(step):
        _note_new_model(recorder, None, say)
        return True
    checkpoint_step = counts.checkpoint_step(step)
    _note_resume(recorder, checkpoint_step, say)
    return checkpoint_step is not None


def _checkpoint_step(state: AuditState, period: Period) -> int | None:
    """Return the audit's step at which the model was saved, or None if no episode ended later."""
    counts = state.step_counts
    mark = known_mark(state, period)
    if period.lineage is None or mark is None:
        return None if period.trainer_step is None else counts.checkpoint_step(period.trainer_step)
    if period.trainer_step:
        step = period.trainer_step + counts.marks[mark]
    else:  # The trainer has reset its count, or has none.
        step = period.lineage.marks[mark]
    # A checkpoint from an earlier phase abandons the whole of this one.
    step = max(step, state.phase.step)
    has_later_episodes = counts.first_episode_step is not None and step < counts.last_episode_step
    return step if has_later_episodes else None


def _note_new_model(recorder: Recorder, phase_name: str | None, say: Say) -> None:
    """Begin a phase for a model that is not the one that the folder has audited so far."""
    state = recorder.state
    if not state.phase.episode_count:  # The user may have named the phase for this model already.
        phase_name = phase_name or state.phase.name
    recorder.add("phase", name=str(phase_name or "a new model"), step=state.step, new_model=True)
    say(
        f"This model is not shown to continue the one that was audited in {state.run_dir}. It "
        "gets a new phase there, with its own verdict and snapshots. The earlier phases are kept."
    )


def _note_resume(recorder: Recorder, step: int | None, say: Say) -> None:
    """Record that training resumes from the audit's `step`. Do nothing if `step` is None.

    The episodes after that step are abandoned: they no longer count towards the verdict.
    """
    if step is None:
        return
    state = recorder.state
    text = (
        f"Training resumed from an older checkpoint, of step {step:,}. The episodes "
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


def _changed_reward(state: AuditState, setup: Setup, period: Period) -> str | None:
    """Return a name for a new phase if a reward has changed within the current one, else None."""
    phase = state.phase
    truth = phase.functions.truth if phase.functions else phase.true_reward
    if truth is not None and truth != setup.true_reward:
        return f"the true reward is now {setup.true_reward}"
    if period.weights and phase.weights and period.weights != phase.weights:
        return "new reward weights"
    return None
