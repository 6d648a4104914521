import hashlib

import numpy as np
import pytest

from proxy_audit import AuditError
from proxy_audit.adapters.trl.completion_sample import CompletionSample
from proxy_audit.journal.completions_file import (
    COMPLETIONS_FILE,
    read_completions,
    write_completions,
)
from proxy_audit.records.completions import Completion


def completion(step, prompt=0, proxy=0.0, true=0.0, in_evaluation=False):
    name = hashlib.sha256(str(prompt).encode()).hexdigest()
    return Completion(f"e{step}", 0, step, name, "p", "t", proxy, true, {}, in_evaluation)


def filled(most, prompts=300, steps=6000):
    sample = CompletionSample(most)
    rng = np.random.default_rng(0)
    for step in range(steps):
        for each in (
            completion(step, step % prompts),
            completion(step, -1 - step % 50, 0, 0, True),
        ):
            if sample.follows(each.prompt_id, each.in_evaluation):
                sample.add_to_prompt(each)
        sample.add_overpaid(completion(step, 0, 1000 * rng.random(), rng.random()))
    return sample


@pytest.mark.parametrize("most", [1, 7, 256])
def test_never_more_are_kept_than_was_asked(most):
    kept = filled(most, steps=1500).kept
    assert 0.7 * most <= len(kept.of_prompts) + len(kept.overpaid) <= most


def test_a_followed_prompt_spans_the_run_and_the_worst_are_kept_on_any_scale():
    kept = filled(256).kept
    for prompt in {each.prompt_id for each in kept.of_prompts}:
        steps = [each.step for each in kept.of_prompts if each.prompt_id == prompt]
        assert steps[0] < 300 and steps[-1] >= 5700 and np.diff(steps).max() <= 1800
    assert all(each.proxy > 850 and each.true < 0.15 for each in kept.overpaid)


def test_a_resume_drops_the_abandoned_ones(tmp_path):
    write_completions(tmp_path, filled(64, steps=900).kept)
    sample = CompletionSample(64)
    sample.continue_from(read_completions(tmp_path), 500)
    steps = [each.step for each in sample.kept.of_prompts + sample.kept.overpaid]
    assert 400 < max(steps) < 500


@pytest.mark.parametrize("text", ["", "[1]", '{"format": 2}', '{"format": 1, "overpaid": [{}]}'])
def test_a_damaged_or_later_file_is_named(tmp_path, text):
    (tmp_path / COMPLETIONS_FILE).write_text(text)
    with pytest.raises(AuditError, match=COMPLETIONS_FILE):
        read_completions(tmp_path)
