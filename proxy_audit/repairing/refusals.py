"""This module writes the answers in which a repair gives no new weights, with what to do next.

A part is one named term of the reward, such as a bonus.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from proxy_audit.records.answers import answers
from proxy_audit.records.figures import figure
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import Weights
from proxy_audit.repairing.describing import seen_policies
from proxy_audit.repairing.evidence import Evidence
from proxy_audit.repairing.proposal import Outcome, Proposal
from proxy_audit.repairing.rounds import Round

NONE_FOUND = "every change that was tried still pays a worse behaviour too much."
ONLY_THE_OPPOSITE = (
    "only the opposite of the reward would rank the policies as the truth does. If a lower truth "
    "is better, put a minus before its name. If not, something is not recorded."
)


def no_change(latest: Round, current: Weights | None = None) -> Proposal:
    """Return a `Proposal` that advises no new weights, and gives the reason.

    The proposal repeats the `current` weights if any of them is not 1.
    """
    reason = "No change is advised: the reward is not shown to prefer a worse policy to a better."
    finding = latest.finding
    if finding is None:
        reason += " The probe has proved no exploit, which is no proof that there is none."
    elif finding.inverted_at is not None:
        reason = (
            "No weights are advised, but the reward is not sound: it pays worse episodes more. "
            "Training has not exploited that yet, and no change of weights was found for it. Pay "
            "more for what the true return counts, such as a success that ends the episode."
        )
    elif finding.verdict is Verdict.INSUFFICIENT:
        reason += f" {answers(finding).next_step}"
    if current is None or all(weight == 1 for weight in current.values()):
        return Proposal(Outcome.NO_CHANGE, reason)
    return Proposal(Outcome.NO_CHANGE, f"{reason} Keep its weights: {current}.", current)


def cannot_help(why: str) -> Proposal:
    return Proposal(Outcome.CANNOT_HELP, f"No weights can be given: {why}")


def never_varied(how: str) -> Proposal:
    """Return a refusal because the true return varied too little. `how` goes in its message."""
    return cannot_help(
        f"the true return never varied enough to learn from ({how}). Unless that is all "
        "you want, add a run in which it does: an easier task, a scripted policy, or a finer truth."
    )


def limit_never_kept(limits: Scoring) -> Proposal:
    """Return a refusal because too few recorded episodes keep the limits to test weights on."""
    return cannot_help(
        f"hardly any recorded episode keeps the limit ({limits}), so no weights can be shown to "
        "prefer keeping it. Add a run that does: one with a far heavier penalty, or a scripted "
        "policy."
    )


def not_adding_up(latest: Round) -> Proposal:
    """Return a refusal because the reward is not a weighted sum of its recorded parts."""
    if latest.functions:
        return cannot_help(
            "the trainer did not pay one weighted sum of its reward functions, because it clips "
            f"the sum, normalises each function first, or changed weights. {_mend_grader(latest)}"
        )
    proxy = latest.episodes.proxy
    parts = latest.episodes.parts
    why = "no parts of the reward were recorded, so there is nothing that could add up to it."
    if parts:
        rest = figure(np.abs(proxy - sum(parts.values())).mean())
        why = (
            f"the recorded parts ({', '.join(parts)}) do not add up to the reward. They miss it by "
            f"{rest} in an average episode, and no multiples of them do add up."
        )
    return cannot_help(
        f"{why} Put each term of the reward in info under a key such as reward_speed, or name the "
        "keys with proxy_parts. For a table, name the columns with --part."
    )


def _mend_grader(latest: Round) -> str:
    """Return the advice to fix a language model's reward function, as no weights would help."""
    explanation = latest.finding and latest.finding.explanation
    gained = [name for name in explanation.parts if name in latest.parts] if explanation else []
    which = f", and {gained[0]!r} gained most" if gained else ""
    return (
        f"The grader itself must change{which}. Read the completions in the report, and "
        "make it refuse what they do, or add a function that does."
    )


def no_weights(evidence: Evidence, keep: Collection[str], is_mispriced: bool) -> Proposal:
    """Return the answer that no change of weights was found that repairs the reward.

    `is_mispriced` says whether the current weights fail the test that a repair has to pass.

    Where it can, the answer shows two policies that the reward ranks wrongly. It picks a pair whose
    true returns are far apart, although they earn nearly the same of every part. Whatever differs
    between those two is what the user should record as a new part.
    """
    policies = evidence.policies
    seen = seen_policies(evidence)
    latest = evidence.rounds[-1]
    better, worse = np.nonzero(policies.clear & (policies.gaps(evidence.current) <= 0))
    if not len(better) and latest.functions and len(evidence.names) == 1:
        return cannot_help(f"there is only one reward function to weigh. {_mend_grader(latest)}")
    is_unguarded = not evidence.test.guards.any()
    if evidence.limits and policies.breaks_limits.any() and is_unguarded:
        signal = evidence.limits.names[0]
        return cannot_help(
            f"no penalty on record rises and falls with the limited signal ({evidence.limits}). "
            "If the reward has none, record the signal as a part, as with "
            f"proxy_parts=['reward_*', {signal!r}]. It need not be paid yet. If the reward has "
            "one, its coefficient may have changed in the env, so repair from a run in which it "
            "stayed the same."
        )
    if not (policies.clear.any() or policies.breaks_limits.any()):
        return never_varied("no two policies clearly differ in it")
    if not is_mispriced:
        return cannot_help(
            "the audit has found a fault, but it is too brief or too small to put any policies in "
            "the wrong order. Let it grow in a longer run, or label more episodes."
        )
    why = NONE_FOUND
    if keep:
        why += f" The weights of {', '.join(keep)} were kept, as asked."
    elif evidence.test.first_failure(-evidence.current) is None:
        why = ONLY_THE_OPPOSITE
    if latest.functions:
        next_step = _mend_grader(latest)
    else:
        next_step = (
            "Record what sets good episodes apart as a new part, such as reward_success or "
            "reward_damage in info. It need not be paid yet."
        )
    if not len(better):
        return cannot_help(f"{why} {next_step}")
    count = policies.part_count
    sizes = np.sqrt(policies.products().diagonal())
    apart = (policies.mean[better] - policies.mean[worse]) / np.where(sizes > 0, sizes, 1)
    apart_in_truth = np.linalg.norm(apart[:, count:], axis=1)
    apart_in_parts = np.linalg.norm(apart[:, :count], axis=1)
    pair = np.argmax(apart_in_truth / (apart_in_parts + 0.1))
    refusal = cannot_help(
        f"{why} The first policy below is better than the second, so watch both. {next_step}"
    )
    return replace(refusal, policies=seen, confused=(seen[better[pair]], seen[worse[pair]]))
