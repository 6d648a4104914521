"""Worker processes and Ray find what one process finds."""

import corridors
import pytest
from corridors import QUIET, Corridor, to_the_goal

from proxy_audit import probe


def finds(env=corridors.paying_at_a_far_spot, **options):
    result = probe(env, to_the_goal, steps=25_000, seed=1, **QUIET | options)
    tried = [(each.name, each.proxy) for each in (*result.exploits, *result.tried)]
    return tried, result.steps, result.warnings


def test_two_workers_try_the_same_policies_as_one():
    assert finds(workers=2) == finds()


@pytest.mark.heavy
def test_ray_tries_the_same_policies():
    assert finds(address="local", code=corridors.__file__.removesuffix("corridors.py")) == finds()


def test_workers_whose_env_differs_are_not_used(monkeypatch):
    monkeypatch.setattr(Corridor, "end", 5)
    tried, steps, warnings = finds(corridors.sound, workers=2)
    assert (tried, steps) == finds(corridors.sound)[:2] and len(warnings) == 1
