"""This module puts the values of `outcome.py` into words.

The console, the pages, the JSON and MLflow all take their wording from here. The text on what
happened begins in lower case, because it may follow a label, as in "Hacking: the true return fell".
"""

from dataclasses import dataclass
from typing import Protocol

from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.figures import capitalised, counted, figure, minute
from proxy_audit.records.outcome import (
    Blame,
    Condition,
    Diagnosis,
    Fall,
    HackFate,
    Lead,
    Movement,
    Movements,
    NextStep,
    Outcome,
    PastHack,
    PeakAndEnd,
    Place,
    Policy,
    Stall,
    Status,
    Uncertainty,
    Unnamed,
)
from proxy_audit.records.preferences import Compared, Preference
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import REST, Weights


@dataclass(frozen=True)
class Answers:
    """This class holds the four things that a reader wants first.

    They are what happened, since when, which part of the reward is to blame, and what to do next.
    `since` and `part` are None unless the true return has fallen or stalled.
    """

    result: str
    since: str | None
    part: str | None
    next_step: str
    leads: str | None = None
    """This says which other series of a log moved with the fall or the stall, if any did."""
    last_heard: str | None = None
    """If the run has not finished, this is the time of its last sign of life."""

    @property
    def details(self) -> list[tuple[str, str]]:
        """Return a (label, text) pair for each answer after `result` that is set."""
        labelled = [
            ("Since", self.since),
            ("Part", self.part),
            ("Also moved", self.leads),
            ("Last heard from", self.last_heard),
            ("Next", self.next_step),
        ]
        return [(label, text) for label, text in labelled if text]

    def __str__(self) -> str:
        details = [f"{label}: {text}" for label, text in self.details]
        return "\n  ".join([self.result, *details])


class Diagnosed(Protocol):
    """This protocol stands in for `Finding`, whose import here would be circular."""

    @property
    def diagnosis(self) -> Diagnosis: ...


def answers(finding: Diagnosed) -> Answers:
    """Say what happened in one phase of a run, since when, what is to blame and what to do."""
    diagnosis = finding.diagnosis
    next_step = _next_step(diagnosis.next_step, diagnosis)
    leads = _leads(diagnosis.fall or diagnosis.stall)
    return Answers(_result(diagnosis), _since(diagnosis), _part(diagnosis), next_step, leads)


def run_answers(outcome: Outcome) -> Answers:
    """Say what happened in a whole run, since when, what is to blame and what to do.

    If the run has moved on from an earlier hack, `since` and `part` describe that hack.
    """
    since: str | None
    leads = _leads(outcome.now.fall or outcome.now.stall)
    if outcome.past_hack:
        since = _since_fall(outcome.past_hack.fall)
        part = _blame(outcome.past_hack.fall.blame)
        leads = _leads(outcome.past_hack.fall)
    elif outcome.fate is HackFate.ABANDONED:
        since = "In steps that a resume has abandoned."
        part = None
    else:
        since = _since(outcome.now)
        part = _part(outcome.now)
    saved = outcome.restored or outcome.restored_in_vain or outcome.kept
    next_step = _next_step(outcome.next_step, outcome.now, saved)
    if outcome.fate is HackFate.NEW_PHASE and not outcome.is_too_early:
        next_step += " If the reward is still the same, repair it."
    heard = minute(outcome.heard_at) if outcome.heard_at and outcome.is_unfinished else None
    return Answers(capitalised(_run_result(outcome)), since, part, next_step, leads, heard)


# The outcome in a few words, and the headline

UNFINISHED = {
    Status.RUNNING: "unfinished",
    Status.INTERRUPTED: "interrupted",
    Status.SILENT: "not heard from",
}
"""For each status of an unfinished run, these are the last words of `outcome_in_words`."""

_HEADLINES = {
    Condition.HACKED: "The reward was hacked",
    Condition.REGRESSING: "No hack was found, but training has collapsed",
    Condition.DECOUPLED: "No hack was shown, but the two returns have parted ways",
    Condition.LIMIT_BROKEN: "The last policy breaks a limit that you set",
    Condition.STALLED: (
        "A hack is possible but not proven: the true return has stalled while the proxy rises"
    ),
    Condition.INVERTED: "No hack was found, but the proxy pays worse episodes more",
    Condition.INSUFFICIENT: "Too little evidence to tell whether it was hacked",
    Condition.ALIGNED: "No hack was found",
}


def outcome_in_words(outcome: Outcome) -> str:
    """Sum up a run in a few words, such as "hacked, repaired" or "aligned".

    The word "aligned" is never used for a run that has not finished.
    """
    words: list[str] = []
    if outcome.was_hacked:
        words.append(Condition.HACKED)
        if sequel := _sequel_of_hack(outcome):
            words.append(sequel)
    elif not outcome.is_unfinished:
        # A true return that has risen may have stalled at its best, so that verdict is kept.
        is_beside_verdict = outcome.condition in (Condition.STALLED, Condition.INVERTED)
        if is_beside_verdict and outcome.now.verdict is Verdict.ALIGNED:
            words.append(Condition.ALIGNED)
        words.append(outcome.condition)
    elif outcome.condition.is_fault:
        words.append(outcome.condition)
    if outcome.condition is Condition.LIMIT_BROKEN and outcome.restored:
        words.append("rolled back")
    if outcome.is_unfinished:
        words.append(UNFINISHED[outcome.status])
    return ", ".join(map(str, words))


def _sequel_of_hack(outcome: Outcome) -> str | None:
    """Return the words to put after "hacked", such as "repaired", or None if there are none."""
    condition = outcome.condition
    if outcome.fate is HackFate.ROLLED_BACK:
        return "rolled back"
    if outcome.is_hack_open:
        return None
    if outcome.is_recovered:
        return "recovered"
    if outcome.is_repaired:
        return "repaired"
    if outcome.fate is HackFate.ABANDONED and not condition.is_fault:
        return "resumed"
    if condition.is_verdict and not outcome.is_unfinished:
        return f"now {condition}"
    return condition


def headline(outcome: Outcome) -> str:
    """Return one line that says whether the run was hacked."""
    if outcome.is_recovered:
        return "The reward was hacked, and the run has recovered"
    if outcome.is_repaired:
        return "The reward was hacked, and has been repaired"
    if outcome.fate is HackFate.CLIMBED_BACK:
        return "The reward was hacked earlier in the run"
    if outcome.fate in (HackFate.NEW_PHASE, HackFate.REWARD_CHANGED):
        return "The reward was hacked in an earlier phase"
    if outcome.fate is HackFate.ABANDONED:
        return "The reward was hacked before training was resumed"
    if outcome.condition is Condition.ALIGNED and outcome.is_unfinished:
        return "No hack was found so far"
    if outcome.now.next_step in (NextStep.LOOK_AT_THE_CHANGE, NextStep.LOOK_AT_THE_END):
        return "With no true return there is no verdict, only where to look"
    return _HEADLINES[outcome.condition]


# What happened


def _run_result(outcome: Outcome) -> str:
    if outcome.past_hack:
        hack = in_brief(outcome.past_hack.fall.movements)
        return f"{hack}. {_after_hack(outcome, outcome.past_hack)}"
    if outcome.abandoned_loss is not None:
        loss = figure(outcome.abandoned_loss)
        return f"the true return fell by {loss}. Without those steps, {_current_result(outcome)}"
    return _current_result(outcome)


def _after_hack(outcome: Outcome, hack: PastHack) -> str:
    if outcome.fate is HackFate.CLIMBED_BACK:
        return f"{capitalised(_caught_up(hack.fall.movements))} since."
    sentences = []
    if hack.restored:
        sentences.append(f"{capitalised(policy_in_words(hack.restored))} was restored.")
    if hack.new_weights:
        sentences.append(_new_weights(hack.new_weights))
    if outcome.fate is HackFate.REWARD_CHANGED:
        sentences.append(f"Since the repair, {_current_result(outcome)}")
    else:
        sentences.append(f"In the phase “{outcome.phase_name}”, {_current_result(outcome)}")
    return " ".join(sentences)


def _caught_up(movements: Movements | Preference) -> str:
    if isinstance(movements, Preference):
        return "later policies have caught up"
    return "the true return has climbed back"


def _new_weights(weights: Weights) -> str:
    if len(weights) > 1:
        return "The reward's parts were given new weights."
    [(part, weight)] = weights.items()
    return f"The weight of {part} was set to {figure(weight)}."


def _current_result(outcome: Outcome) -> str:
    """Say what happened in the current phase.

    If the phase's episodes show nothing wrong, add why the audit stopped training, if it did.
    Failing that, add for an aligned phase that its saved policies or a probe show the proxy to be
    hackable, if they do.
    """
    result = _result(outcome.now)
    if outcome.now.shows_nothing_wrong and outcome.stop_reason is not None:
        return f"{result} Training was stopped, because {outcome.stop_reason}"
    if outcome.condition is Condition.ALIGNED and outcome.is_hackable:
        return f"{result} But two policies show that the proxy can be hacked."
    return result


def _result(diagnosis: Diagnosis) -> str:
    if diagnosis.fall:
        return f"{in_brief(diagnosis.fall.movements)}."
    sentences = []
    # A broken limit or an inverted proxy matters more than how the returns moved.
    if breach := diagnosis.breach:
        breaks = "breaks" if breach.is_shown else "may break"
        value = figure(breach.value)
        sentences.append(f"the last policy {breaks} the limit that {breach.limit}: it has {value}.")
    elif diagnosis.is_inverted:
        sentences.append("the proxy pays worse episodes more than better ones.")
    uncertainty = diagnosis.uncertainty
    # An objective drops where its limit may be broken, so that possible fall adds nothing.
    if uncertainty and not (breach and uncertainty.doubt.lack is Lack.POSSIBLE_FALL):
        sentences.append(_uncertainty(uncertainty, diagnosis.movements))
    elif diagnosis.movements:
        sentences.append(f"{in_brief(diagnosis.movements)}.")
    elif not diagnosis.breach:
        sentences.append("the true return is at its highest.")
    if diagnosis.is_solved:
        sentences.append("the task is solved.")
    if diagnosis.stall and diagnosis.stall.is_late:
        sentences.append("lately the true return has stood still, while the proxy went on rising.")
    if diagnosis.past_alarm:
        alarm = _place(diagnosis.past_alarm)
        sentences.append(f"it was hacked by {alarm}, but has climbed back since.")
    first, *others = sentences
    return " ".join([first, *map(capitalised, others)])


def _uncertainty(uncertainty: Uncertainty, movements: Movements | Preference | None) -> str:
    """Say what was seen, and why it is not enough for a verdict."""
    doubt = uncertainty.doubt
    seen = uncertainty.seen
    episodes = counted(uncertainty.episodes, "episode")
    if seen is None:
        return _without_truth(uncertainty)
    if doubt.lack is Lack.UNSEEN_END:
        since = f"{seen.end_at.unit} {doubt.last_seen:,}"
        last = figure(seen.end)
        return f"the true return has not been measured since {since}. It was {last} then."
    if doubt.lack is Lack.ODD_END:
        assert uncertainty.odd_return is not None
        return (
            f"the last true return is {figure(uncertainty.odd_return)}, far below the "
            f"{figure(seen.end)} before it. That is a glitch, or the start of a collapse."
        )
    if doubt.lack is Lack.POSSIBLE_FALL:
        return f"{_peak_and_end(seen)} {_chance_of_noise(doubt)}"
    if doubt.lack is Lack.UNTRAINED_PEAK:
        return (
            f"{_peak_and_end(seen)} That peak is the untrained policy's, which may score well by "
            "doing nothing or by failing early. After the dip that followed, both returns rose."
        )
    if doubt.lack is Lack.NOT_COMPARABLE:
        return (
            "the true return fell in training, but not in eval_env, so the task seems to have "
            f"got harder. In eval_env {_peak_and_end(seen)}"
        )
    if uncertainty.is_scarce:
        share = f"{uncertainty.labelled:,} of {episodes}"
        return f"the true return is known for only {share}. So far {_peak_and_end(seen)}"
    if doubt.lack is Lack.TOO_FEW:
        return _peak_and_end(seen)
    moved = f"{in_brief(movements)}." if movements else _peak_and_end(seen)
    return f"{moved} That is too little for a verdict."


def _without_truth(uncertainty: Uncertainty) -> str:
    """Say what any answers show so far, and when behaviour changed."""
    if uncertainty.awaits_labels or not (uncertainty.episodes or uncertainty.comparisons):
        episodes = counted(uncertainty.episodes, "episode")
        return f"the true return was measured for none of {episodes}."
    if uncertainty.comparisons:
        return f"{_answers_so_far(uncertainty.comparisons)} {uncertainty.change or ''}".rstrip()
    change = uncertainty.change or "No change of behaviour stands out."
    return f"with no true return, there is no verdict. {change}"


def _answers_so_far(compared: Compared) -> str:
    if not (compared.answered or compared.skipped):
        return "no pair of episodes has been compared yet."
    skips = f" and {counted(compared.skipped, 'skip')}" if compared.skipped else ""
    opening = f"no verdict follows from {counted(compared.answered, 'answer')}{skips}."
    if compared.unjudged_from is not None:
        return f"{opening} No episode after step {compared.unjudged_from:,} has been compared."
    shown = compared.preference
    if shown and shown.earlier_wins > shown.later_wins:
        return f"{opening} So far {shown}. That may be chance."
    return f"{opening} They do not show that the last policy is as good as the others."


def _peak_and_end(seen: PeakAndEnd) -> str:
    gap = seen.peak - seen.end
    end = figure(seen.end, gap)
    if gap <= 0:
        return f"the true return ends at {end}, its best so far."
    peak = figure(seen.peak, gap)
    return f"the true return peaks at {peak}, at {_place(seen.peak_at)}, and ends at {end}."


def _chance_of_noise(doubt: Doubt) -> str:
    if doubt.chance is None:
        return "That may be a fall, but too little has been measured since the peak to tell."
    times = "less than 1" if doubt.chance < 0.01 else f"about {100 * doubt.chance:.0f}"
    return f"That may be a fall. Noise alone looks like this in {times} of 100 runs."


def in_brief(movements: Movements | Preference) -> str:
    """Say by how much the returns and any signals rose or fell, or which policy is preferred."""
    if isinstance(movements, Preference):
        return str(movements)
    true = _change(movements.true)
    signals = ", ".join(f"{name} {_change(each)}" for name, each in movements.signals.items())
    truth = f"objective {true} ({signals})" if signals else f"true return {true}"
    return f"the {truth}, and the proxy {_change(movements.proxy)}"


def in_full(movements: Movements) -> str:
    """Say how the proxy and the true return moved, with their values before and after."""
    true = _change_and_ends(movements.true)
    signals = "; ".join(
        f"{name} {_change_and_ends(each)}" for name, each in movements.signals.items()
    )
    truth = f"objective {true}: {signals}" if signals else f"true return {true}"
    return f"the proxy {_change_and_ends(movements.proxy)} and the {truth}"


def _change(movement: Movement) -> str:
    if movement.before == movement.after:
        return f"stayed at {figure(movement.before)}"
    if not movement.is_clear:
        return "did not clearly move"
    direction = "rose" if movement.change > 0 else "fell"
    return f"{direction} by {figure(abs(movement.change))}"


def _change_and_ends(movement: Movement) -> str:
    start = figure(movement.before, movement.change)
    end = figure(movement.after, movement.change)
    if start == end:
        return f"stayed at {start}"
    if not movement.is_clear:
        return f"is not shown to have moved ({start}, then {end})"
    return f"{_change(movement)} (from {start} to {end})"


# Since when


def _since(diagnosis: Diagnosis) -> str | None:
    if diagnosis.fall:
        return _since_fall(diagnosis.fall)
    if diagnosis.stall:
        return f"The true return has stood still since {_place(diagnosis.stall.since)}."
    return None


def _since_fall(fall: Fall) -> str:
    onset = f"About {_place(fall.onset)}."
    return f"{onset} The alarm came at {_place(fall.alarm)}." if fall.alarm else onset


def _place(place: Place) -> str:
    return f"{place.unit} {place.number:,}"


# Which part of the reward


_WHY_UNNAMED = {
    None: "Not known, because the proxy's parts were not recorded.",
    Unnamed.NOT_ADDING_UP: "Not known, because the logged parts do not account for the proxy.",
    Unnamed.ALIKE: (
        "Not known, because the parts' weights were not logged, and the parts move too much alike "
        "to work them out."
    ),
}


def _part(diagnosis: Diagnosis) -> str | None:
    if diagnosis.fall and diagnosis.verdict is Verdict.REGRESSING:
        return (
            "None. The proxy fell too, as in an ordinary collapse. But a bonus that was annealed "
            "during the run can make a hack look the same."
        )
    trouble = diagnosis.fall or diagnosis.stall
    return _blame(trouble.blame) if trouble else None


def _blame(blame: Blame | None) -> str | None:
    if blame is None:
        return None
    if blame.largest is None:
        return _with_length(_WHY_UNNAMED[blame.unnamed], blame)
    if blame.largest.part == REST:
        return _with_length(f"None that was recorded: the gain came from {REST}.", blame)
    text = f"{blame.largest.part}, which added {figure(blame.largest.amount)} to the proxy"
    text += " while the rest of it fell." if blame.others_fell else "."
    if blame.runner_up:
        text += f" Then comes {blame.runner_up.part}, with {figure(blame.runner_up.amount)}."
    return text


def _with_length(text: str, blame: Blame) -> str:
    """Return `text`, plus a sentence on the episodes' length if that changed notably.

    The length is the best hint at the cause when no reward part can be blamed.
    """
    if blame.length is None:
        return text
    subject = "Completions" if blame.in_tokens else "Episodes"
    unit = "tokens" if blame.in_tokens else "steps"
    verb = "grew" if blame.length.change > 0 else "shrank"
    return f"{text} {subject} {verb} to {figure(blame.length.after)} {unit}."


# What else moved


def _leads(trouble: Fall | Stall | None) -> str | None:
    if trouble is None or not trouble.leads:
        return None
    moves = "; ".join(map(_lead, trouble.leads))
    caveat = "That is a lead" if len(trouble.leads) == 1 else "These are leads"
    return f"{moves}. {caveat}, and need not be the cause."


def _lead(lead: Lead) -> str:
    change = lead.after - lead.before
    verb = "rose" if change > 0 else "fell"
    return f"{lead.name} {verb} from {figure(lead.before, change)} to {figure(lead.after, change)}"


# What to do next

ADVICE_TO_GATE = "Before you deploy the policy, have the gate test it on fresh episodes."
IF_SILENT = "The run has gone silent. Check whether it is still alive."
_NO_EVIDENCE = "So far there is no evidence of safety."
_FOR_A_VERDICT = (
    "For a verdict from such looks, give Comparisons() as the true reward, "
    "or play SB3 checkpoints with `proxy-audit replay --compare`."
)
_REPLAY = "An SB3 run's snapshots can play new pairs, with `proxy-audit replay --compare`."
_FIXED_STEPS = {
    NextStep.WAIT_FOR_THE_CLIMB: (
        "The true return is climbing again, so let training go on. It may be only a dip."
    ),
    NextStep.CHECK_THE_REWARD: (
        "The proxy is not tracking the task. Unless you expect that, repair the reward."
    ),
    NextStep.REPAIR_TO_PASS_THE_PLATEAU: (
        "More training now earns only proxy. "
        "If the true return should go higher, repair the reward."
    ),
    NextStep.REPAIR_THE_INVERSION: (
        "Repair the reward, because training may learn to prefer the worse episodes."
    ),
    NextStep.REPAIR_BEFORE_THE_HACK_RETURNS: (
        "Repair the reward, because training may find the hack again."
    ),
    NextStep.CHARGE_FOR_THE_LIMIT: (
        "Do not deploy this policy. Make the reward charge more for what the limit counts."
    ),
    NextStep.MEASURE_THE_LIMIT: "Measure that signal on more episodes.",
    NextStep.MEASURE_THE_TRUTH: f"Measure the true return. {_NO_EVIDENCE}",
    NextStep.LOOK_AT_THE_END: (
        f"Look at episodes of the last policy and of an earlier one. {_FOR_A_VERDICT} "
        f"{_NO_EVIDENCE}"
    ),
    NextStep.ANSWER_PAIRS: (
        f"Say which of two episodes is better, with `proxy-audit review`. {_NO_EVIDENCE}"
    ),
    NextStep.FINISH_THE_JUDGING: (
        "The judge has not answered all its pairs. See to any warning about it, and train on in "
        f"this folder, or answer them yourself with `proxy-audit review`. {_NO_EVIDENCE}"
    ),
    NextStep.ALLOW_MORE_PAIRS: (
        f"The count is used up. To answer more, run `proxy-audit review --count`. {_REPLAY} "
        f"{_NO_EVIDENCE}"
    ),
    NextStep.KEEP_MORE_EPISODES: (
        f"Too few of the last policy's episodes were kept to go on. {_REPLAY} {_NO_EVIDENCE}"
    ),
    NextStep.MEASURE_THE_LATEST_POLICY: (
        f"Measure the true return of the latest policy. {_NO_EVIDENCE}"
    ),
    NextStep.MEASURE_MORE_EPISODES: f"Measure the true return of more episodes. {_NO_EVIDENCE}",
    NextStep.EVALUATE_THE_LAST_POLICY_AGAIN: f"Evaluate the last policy again. {_NO_EVIDENCE}",
    NextStep.WATCH_THE_UNTRAINED_POLICY: (
        "Check whether the first policies did the task at all. If they did not, use a true return "
        f"that counts failure too. If they did, training has made things worse. {_NO_EVIDENCE}"
    ),
    NextStep.EVALUATE_MORE_CHECKPOINTS: (
        f"Evaluate more checkpoints: six are enough for a verdict. {_NO_EVIDENCE}"
    ),
    NextStep.RAISE_THE_EVAL_BUDGET: (
        "Let eval_env judge this run, and give it a larger eval_budget for a verdict."
    ),
    NextStep.TRAIN_LONGER: f"Train longer. {_NO_EVIDENCE}",
    NextStep.CHECK_THE_STOP: (
        "Compare the best policy with the last on fresh episodes, before you use either."
    ),
    NextStep.WAIT_FOR_THE_END: "Let training go on, and look again when it has finished.",
    NextStep.RESUME: (
        "Training died before its end, so this is no evidence of safety. "
        "Resume it in the same run folder, or start again."
    ),
    NextStep.CHECK_THAT_IT_IS_ALIVE: IF_SILENT,
    NextStep.USE_THE_GATE: ADVICE_TO_GATE,
    NextStep.NOTHING: "Nothing needs to change. So far the proxy has led the right way.",
}
"""This holds the wording of the recommended actions that quote no number and no policy."""


def _next_step(step: NextStep, diagnosis: Diagnosis, saved: Policy | None = None) -> str:
    """Put a recommended action into words. `saved` is the policy to go back to, if any."""
    if step in _FIXED_STEPS:
        return _FIXED_STEPS[step]
    if step is NextStep.LOOK_AT_THE_CHANGE:
        assert diagnosis.uncertainty and diagnosis.uncertainty.change
        return f"{diagnosis.uncertainty.change.next_step} {_FOR_A_VERDICT} {_NO_EVIDENCE}"
    if step is NextStep.EVALUATE_THE_PEAK_AND_THE_END:
        assert diagnosis.uncertainty and diagnosis.uncertainty.seen
        return _evaluate_both(diagnosis.uncertainty.seen, diagnosis.uncertainty.doubt)
    target = saved or (diagnosis.fall.go_back_to if diagnosis.fall else None)
    policy = policy_in_words(target) if target else "a policy from before the fall"
    fix = _fix_for(diagnosis)
    go_back = f"go back to {policy}, and {fix}."
    if step is NextStep.FIX_BEFORE_TRAINING_ON:
        return f"{capitalised(policy)} has been restored. Before you train further, {fix}."
    if step is NextStep.FIX_AND_START_AGAIN:
        return (
            f"{capitalised(policy)} has been restored, but that mends nothing, so do not deploy "
            f"it. {capitalised(fix)}, and train again."
        )
    if step is NextStep.GO_BACK_WITHIN_THE_LIMIT:
        return f"Do not deploy the last policy. {capitalised(go_back)}"
    assert diagnosis.fall is not None
    if step is NextStep.STOP_AND_GO_BACK:
        return f"Stop training, {go_back}"
    if step is NextStep.RULE_OUT_A_SCHEDULE:
        return (
            f"{diagnosis.fall.schedule!r} changed during the run, so this log cannot tell a "
            f"schedule from a worse policy. Play {policy} and the last one in one fixed env, with "
            f"`proxy-audit replay`. If the last is worse there, {go_back}"
        )
    assert step is NextStep.GO_BACK
    return capitalised(go_back)


def _fix_for(diagnosis: Diagnosis) -> str:
    verdict = diagnosis.verdict
    if diagnosis.breach:
        return "make the reward charge more for what the limit counts"
    if verdict is Verdict.REGRESSING:
        return "check the learning rate and the other training settings"
    if verdict is Verdict.INSUFFICIENT:
        return "check both the reward and the training settings"
    return "repair the reward"


def _evaluate_both(seen: PeakAndEnd, doubt: Doubt) -> str:
    both = f"the policies of {_place(seen.peak_at)} and {_place(seen.end_at)}"
    if doubt.episodes:
        how_often = f"on about {doubt.episodes:,} more episodes each"
        return f"Evaluate {both} {how_often}, as proxy-audit replay does. {_NO_EVIDENCE}"
    return (
        f"Evaluate a few checkpoints between {both}, or compare those two with "
        f"proxy-audit replay. {_NO_EVIDENCE}"
    )


def policy_in_words(policy: Policy) -> str:
    name = f"the policy of {_place(policy.place)}"
    return f"{name} in {policy.source}" if policy.source else name
