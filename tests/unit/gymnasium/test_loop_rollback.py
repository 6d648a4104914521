import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from helpers import Dial

from proxy_audit import AuditedVectorEnv, AuditWarning, load


class Loop:
    """The manual's loop on the dial. The policy is one number, whose true return peaks at 1."""

    def __init__(self, rolls_back=True, **options):
        self.turn = 0.0
        self.was_told_to_stop = False
        self.options = {"save_policy": self.save, "track": False, "verbose": 0} | options
        if rolls_back:
            self.options |= {"load_policy": self.load, "on_advice": "rollback"}

    def save(self, path):
        path.write_text(json.dumps(self.turn))

    def load(self, path):
        self.turn = json.loads(path.read_text())

    def train(self, turns):
        """Play each turn for one step, save the policy as "agent", and return the audit."""
        self.turn = turns[0]
        dials = SyncVectorEnv([Dial] * 4, autoreset_mode="SameStep")
        with AuditedVectorEnv(dials, total_steps=4 * len(turns), **self.options) as envs:
            envs.reset(seed=0)
            for self.turn in turns:
                envs.step(np.full((4, 1), self.turn, np.float32))
                if envs.audit.advice:
                    self.was_told_to_stop = True
                    break
            self.last_trained = self.turn
        self.save(Path("agent"))
        return envs.audit


def saved_turn():
    return json.loads(Path("agent").read_text())


HACK = np.linspace(0, 3, 1500).tolist()


def test_a_stopped_loop_saves_the_best_policy():
    loop = Loop()
    audit = loop.train(HACK)
    assert loop.was_told_to_stop and loop.last_trained > 1.3
    assert saved_turn() == pytest.approx(1, abs=0.15)
    assert load(audit.run_dir).restored == audit.best.snapshot


def test_an_honest_loop_keeps_its_last_policy():
    assert Loop().train(np.linspace(0, 1, 500).tolist()).advice is None
    assert saved_turn() == 1


def test_a_load_that_fails_partway_leaves_the_policy_as_it_was():
    class Failing(Loop):
        def load(self, path):
            super().load(path)
            if self.turn != self.last_trained:
                raise KeyError("a layer is missing")

    loop = Failing()
    with pytest.warns(AuditWarning, match="a layer is missing"):
        audit = loop.train(HACK)
    assert saved_turn() == loop.last_trained and load(audit.run_dir).restored is None
