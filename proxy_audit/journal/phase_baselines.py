"""This module records the best true return of earlier training, for the gate to compare with.

The gate decides whether to promote a policy. A phase is a stretch of a run with one reward and one
task. A phase's baseline holds the best true return that training reached in it.
"""

from operator import attrgetter

from proxy_audit.journal.phase import Phase
from proxy_audit.records.baselines import Baseline
from proxy_audit.records.finding import latest_hack


def phase_baseline(phase: Phase, where: str) -> Baseline | None:
    """Return a `Baseline` with the best true return in one phase, or None if that is not known.

    `where` names the phase in messages to the user.
    """
    ranking = phase.policies
    hack = latest_hack(phase.finding)
    measured = [each for each in ranking.all_records(phase.criteria) if each.own_episodes]
    if not measured and not hack:
        return None
    around_hack = (hack.earlier.true.mean, hack.later.true.mean) if hack else None
    peak = max([each.true.mean for each in measured] + list(around_hack or ()))
    records = ranking.kept_records(phase.criteria)
    kept = {name: each for name, each in records.items() if each.own_episodes}
    rival = max(kept, key=lambda name: kept[name].true.mean, default=None)
    highest_bound = max((each.true.low for each in measured), default=None)
    if rival is None:
        return Baseline(where, peak, lost=highest_bound, hack=around_hack)
    # A lower bound is below its own mean, so one above the rival's is of a snapshot that is gone.
    was_better_lost = highest_bound is not None and highest_bound > kept[rival].true.mean
    lost = highest_bound if was_better_lost else None
    return Baseline(where, peak, rival, kept[rival].deviation, lost, around_hack)


def earlier_baselines(phases: list[Phase]) -> list[Baseline]:
    """Return up to four baselines, each of which holds the best true return of earlier training.

    They come from the phases before the last, and from training that was abandoned by a resume from
    an older checkpoint. Two are the latest baseline and the one with the highest true return. The
    other two are chosen in the same way from the baselines whose training showed a hack.
    """
    found: list[Baseline] = []
    for number, phase in enumerate(phases, 1):
        found += phase.abandoned
        if phase is phases[-1]:
            break
        where = f"phase {phase.name!r}" if phase.name else f"phase {number}"
        if where not in phase.baselines:
            phase.baselines[where] = phase_baseline(phase, where)
        if baseline := phase.baselines[where]:
            found.append(baseline)
    hacked = [each for each in found if each.hack]
    chosen = []
    for group in (found, hacked):
        if group:
            chosen += [group[-1], max(group, key=attrgetter("peak"))]
    return list(dict.fromkeys(chosen))
