"""Which earlier policies of a run a later one has to live up to."""

from operator import attrgetter

from proxy_audit.journal.phase import Phase
from proxy_audit.records.baselines import Baseline
from proxy_audit.records.finding import latest_hack


def phase_baseline(phase: Phase, where: str) -> Baseline | None:
    policies = phase.policies
    hack = latest_hack(phase.finding)
    acted = [each for each in policies.all_records(phase.criteria) if each.own_episodes]
    if not acted and not hack:
        return None
    ends = (hack.earlier.true.mean, hack.later.true.mean) if hack else None
    peak = max([each.true.mean for each in acted] + list(ends or ()))
    records = policies.kept_records(phase.criteria)
    kept = {name: each for name, each in records.items() if each.own_episodes}
    rival = max(kept, key=lambda name: kept[name].true.mean, default=None)
    # A record's lower bound is below its mean, so only a snapshot that is gone can be higher.
    shown = max((each.true.low for each in acted), default=None)
    if rival is None:
        return Baseline(where, peak, lost=shown, hack=ends)
    lost = shown if shown is not None and shown > kept[rival].true.mean else None
    return Baseline(where, peak, rival, kept[rival].deviation, lost, ends)


def earlier_baselines(phases: list[Phase]) -> list[Baseline]:
    """Four at most, however long the run: the latest and the highest, of all and of the hacked."""
    found: list[Baseline] = []
    for number, phase in enumerate(phases, 1):
        found += phase.abandoned
        where = f"phase {phase.name!r}" if phase.name else f"phase {number}"
        if phase is not phases[-1] and (baseline := phase_baseline(phase, where)):
            found.append(baseline)
    groups = found, [each for each in found if each.hack]
    chosen = [x for g in groups if g for x in (g[-1], max(g, key=attrgetter("peak")))]
    return list(dict.fromkeys(chosen))
