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


LATE_HACK = np.interp(range(1500), [0, 500, 1420, 1440], [0, 1, 1, 3]).tolist()


class Silent:
    """This overseer never advises a stop."""

    def reset(self):
        pass

    def assess(self, *_):
        return None


def test_a_hack_that_stands_at_the_end_is_rolled_back_with_no_stop():
    loop = Loop(overseer=Silent())
    audit = loop.train(LATE_HACK)
    assert not loop.was_told_to_stop and loop.last_trained == 3
    assert saved_turn() == pytest.approx(1, abs=0.15) and audit.advice


def test_a_loop_that_rolls_back_itself_is_told_of_a_late_hack():
    loop = Loop(rolls_back=False, overseer=Silent())
    audit = loop.train(LATE_HACK)
    assert audit.advice and not loop.was_told_to_stop
    assert json.loads(audit.best.snapshot.path.read_text()) == pytest.approx(1, abs=0.15)


def test_a_new_policy_in_an_old_folder_never_gets_the_old_ones_weights():
    Loop(run_dir="run").train(HACK)
    turns = np.linspace(-3, -2, 400).tolist()
    assert Loop(run_dir="run").train(turns).advice is None
    assert saved_turn() == -2 and len(load("run").phases) == 2


def test_a_restored_policy_goes_on_in_its_phase():
    Loop(run_dir="run").train(HACK)
    Loop(run_dir="run").train([saved_turn()] * 100)
    assert len(load("run").phases) == 1
