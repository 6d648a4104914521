"""This module loads a probe's result, with what answers to "which is better?" have added to it."""

from dataclasses import replace
from pathlib import Path

from proxy_audit.journal.probe_folder import read_probe
from proxy_audit.labelling.contests import CONTESTS_FILE, StoredContests, stored_choices
from proxy_audit.records.probes import ProbeResult


def load_probe(run_dir: str | Path) -> ProbeResult:
    """Read the result of the latest probe in a folder. No code is run.

    With no true reward, a policy that outscores the good one is listed under `exploits` once the
    answers show that the good one is preferred.
    """
    return with_answers(read_probe(Path(run_dir).expanduser().resolve()))


def with_answers(result: ProbeResult) -> ProbeResult:
    if not (result.run_dir / CONTESTS_FILE).exists():
        return result
    contests = {each.rival: each for each in StoredContests.read(result.run_dir).contests}
    choices = stored_choices(result.run_dir)
    outscoring = []
    exploits = [each for each in result.exploits if each.name not in contests]
    for policy in result.outscoring:
        if contest := contests.get(policy.name):
            score = contest.score(choices)
            is_used_up = all(choices.get(bout.id, "skip") != "skip" for bout in contest.bouts)
            if score.holds is not None or is_used_up:
                policy = replace(policy, answers=(score.wins, score.pairs))
            if score.holds:
                exploits.append(policy)
        outscoring.append(policy)
    return replace(result, exploits=exploits, outscoring=outscoring)
