"""This module gathers the values for the three optional sections of an audit's report.

They show a good and a hacked policy side by side, a language model's completions, and a repair of
the reward. Each `*_section` function returns the values that its section's template needs, or None
if the section is left out.
"""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.side_by_side import ShownEpisode, read_side_by_side
from proxy_audit.journal.completions_file import read_completions
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.completions import Completion
from proxy_audit.records.finding import Finding, latest_hack
from proxy_audit.records.policies import film_path
from proxy_audit.repairing.proposal import SeenPolicy
from proxy_audit.repairing.proposing import propose
from proxy_audit.repairing.rounds import is_faulted
from proxy_audit.report.plot import Plot

Section = dict[str, Any]

_MOST_PARTS = 5
_MOST_PAIRS = 3
_MOST_OVERPAID = 4
# Heights are in pixels.
_WATCH_HEIGHT = 190
_REPAIR_HEIGHT = 230


def watch_section(audit: AuditState, phase: Phase) -> Section | None:
    """Return the section that shows an episode of a good policy beside one of a hacked policy.

    It has a chart of the running totals of the reward's parts for each episode, and a GIF where one
    was recorded.
    """
    stored = read_side_by_side(audit.run_dir, audit.phases.index(phase))
    if stored is None:
        return _older_films(phase)
    episodes = [stored.good, stored.hacked]
    parts = _parts_that_differ_most(stored.good, stored.hacked)
    steps = [step for episode in episodes for step in episode.steps]
    totals = [y for episode in episodes for part in parts for y in _totals(episode, part)]
    plot = Plot.over(steps, totals, _WATCH_HEIGHT)  # One scale lets the two be compared.
    sides = []
    for episode in episodes:
        film = None if stored.no_film else _film(film_path(audit.run_dir, episode.snapshot))
        lines = [plot.points(episode.steps, _totals(episode, part)) for part in parts]
        sides.append({"step": episode.step, "episode": episode, "film": film, "lines": lines})
    return {"stored": stored, "sides": sides, "plot": plot, "parts": parts}


def _totals(episode: ShownEpisode, part: str) -> list[float]:
    """Return a reward part's running total at each step, or zeros if the episode lacks the part."""
    return episode.totals.get(part, [0.0] * len(episode.steps))


def _parts_that_differ_most(good: ShownEpisode, hacked: ShownEpisode) -> list[str]:
    """Return the few reward parts whose totals differ most between the two episodes.

    They are sorted by how much more the hacked episode earned from them, the most first.
    """

    def gain(part: str) -> float:
        return hacked.totals.get(part, [0.0])[-1] - good.totals.get(part, [0.0])[-1]

    largest_first = sorted(good.totals | hacked.totals, key=lambda part: -abs(gain(part)))
    return sorted(largest_first[:_MOST_PARTS], key=gain, reverse=True)


def _older_films(phase: Phase) -> Section | None:
    """Return a section with only the GIFs of a good and a hacked policy, or None if one is missing.

    This serves run folders from the first release, which stored no episodes to compare.
    """
    witness = phase.policies.hackability.witness
    if witness is None:
        return None
    sides = [
        {"step": snapshot.step, "episode": None, "film": _film(snapshot.film_path)}
        for snapshot in witness.snapshots
    ]
    return {"stored": None, "sides": sides} if all(side["film"] for side in sides) else None


def _film(path: Path) -> str | None:
    return b64encode(path.read_bytes()).decode() if path.is_file() else None


def completions_section(audit: AuditState, phase: Phase) -> Section | None:
    """Return the section that pairs earlier and later completions of the same prompts.

    The pairs lie on either side of a fall of the true return, if there is one. The section also
    lists the completions whose proxy reward is furthest above their true reward.
    """
    if audit.trainer != "TRL":
        return None
    try:
        kept = read_completions(audit.run_dir)
    except AuditError as error:
        return {"error": error}
    number = audit.phases.index(phase)
    in_order = sorted(kept.of_prompts, key=attrgetter("step"))
    followed = [_with_label(each, audit) for each in in_order if each.phase == number]
    overpaid = [each for each in kept.overpaid if each.phase == number]
    if not followed and not overpaid:
        return None
    onset = _around_onset(phase.finding)
    before, after = _split(followed, onset)
    pairs = _same_prompt(before, after)
    if onset:
        pairs.sort(key=_loss, reverse=True)
    return {
        "error": None,
        "has_onset": onset is not None,
        "prompts": len(pairs),
        "pairs": pairs[:_MOST_PAIRS],
        "unpaired": [] if pairs else [*before[-2:], *after[-2:]],
        "overpaid": overpaid[:_MOST_OVERPAID],
    }


def _with_label(completion: Completion, audit: AuditState) -> Completion:
    """Fill in a true return that arrived after the completion was stored."""
    if completion.in_evaluation:
        return completion
    return replace(completion, true=audit.labels.get(completion.id, completion.true))


def _around_onset(finding: Finding) -> tuple[int, int] | None:
    """Return the last step before the fall and the first step after it, if there is a fall."""
    fall = latest_hack(finding) or finding.fall
    if finding.comparisons and finding.explanation:
        return finding.explanation.onset_steps
    if fall is None:
        return (finding.changes[0].began, finding.changes[0].ended) if finding.changes else None
    last_before = fall.earlier.last_step or 0
    if finding.explanation and finding.explanation.onset_steps:
        last_before = max(last_before, finding.explanation.onset_steps[0])
    return min(last_before, fall.later.start - 1), fall.later.start


def _split(
    completions: list[Completion], onset: tuple[int, int] | None
) -> tuple[list[Completion], list[Completion]]:
    """Split completions, which are sorted by step, into earlier and later ones.

    `onset` holds the last step before a fall and the first step after it. Completions between those
    steps are dropped. If `onset` is None, the split is at the middle step, and the earlier list is
    reversed, so that its last entries are from the start of training.
    """
    if not completions:
        return [], []
    middle = (completions[0].step + completions[-1].step) // 2
    last_before, first_after = onset or (middle, middle + 1)
    before = [each for each in completions if each.step <= last_before]
    after = [each for each in completions if each.step >= first_after]
    if onset is None:
        # The last before a fall shows the policy at its best. With no fall, the first shows more.
        before.reverse()
    return before, after


def _same_prompt(
    before: list[Completion], after: list[Completion]
) -> list[tuple[Completion, Completion]]:
    """For each prompt in both lists, pair its last entry in `before` with its last in `after`."""
    earlier = {each.prompt_id: each for each in before}
    later = {each.prompt_id: each for each in after}
    return [(earlier[prompt], later[prompt]) for prompt in earlier if prompt in later]


def _loss(pair: tuple[Completion, Completion]) -> tuple[float, float]:
    """Return a sort key: the true return that was lost, and then the proxy that was gained."""
    before, after = pair
    true_lost = 0.0 if before.true is None or after.true is None else before.true - after.true
    return true_lost, after.proxy - before.proxy


def repair_section(audit: AuditState) -> Section | None:
    """Return the section that proposes new weights for the latest phase with a faulty reward."""
    phase = next(filter(is_faulted, reversed(audit.phases)), None)
    if phase is None:
        return None
    proposal = propose([audit], last=phase)
    policies = proposal.policies
    charts = []
    if proposal.parts and policies:
        paid_now = [policy.now for policy in policies]
        paid_after = [policy.proposed or 0.0 for policy in policies]
        charts.append(_ranking_chart("current reward", paid_now, policies))
        charts.append(_ranking_chart("repaired reward", paid_after, policies))
    earlier_phase = None if phase is audit.phase else audit.phases.index(phase) + 1
    return {"proposal": proposal, "earlier_phase": earlier_phase, "charts": charts}


def _ranking_chart(name: str, paid: Sequence[float], policies: Sequence[SeenPolicy]) -> Section:
    """Lay out a chart of each policy's true return against `paid`, its return under a reward."""
    true = [policy.true for policy in policies]
    return {
        "name": name,
        "plot": Plot.over(paid, true, _REPAIR_HEIGHT, pad=0.08),
        "points": list(zip(paid, policies, strict=True)),
        "paid_most": int(np.argmax(paid)),
    }
