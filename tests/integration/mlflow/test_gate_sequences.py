"""These tests do what users do to runs, in seeded sequences, with real models and a real store."""

import random
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import mlflow
import pytest
from chores import CHEAT, OBS, WORK, Chores, action_of, learn_with_full_disk, planned

from proxy_audit import AuditCallback, gate, load

pytestmark = pytest.mark.filterwarnings("ignore::proxy_audit.errors.AuditWarning")
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 200))]
OPERATIONS = 7


class CostlyRest(Chores):
    true = (-100.0, 1.0, 0.5)
    proxy = (-100.0, 1.0, 3.0)


@dataclass
class Run:
    folder: Path
    model: object
    audit: AuditCallback = None
    checkpoints: list = field(default_factory=list)
    """This holds the step and the action of each checkpoint."""
    is_intact: bool = True


class User:
    """Every run works for a while before anything else, so a cheat is always a step down."""

    def __init__(self, seed, store):
        self.random = random.Random(seed)
        self.store = store
        self.log = []
        self.counts = Counter()
        self.env = self.random.choice([Chores, Chores, CostlyRest])
        self.runs = [Run(Path("run0").resolve(), planned({}, self.env))]
        self.reopen(self.runs[0])
        self.train(self.runs[0], WORK, disk_fills=self.random.random() < 0.25)

    def reopen(self, run):
        eval_env = self.env if self.random.random() < 0.25 else None
        options = {"max_snapshots": 8, "eval_episodes": 200, "eval_env": eval_env, "verbose": 0}
        run.audit = AuditCallback(run_dir=run.folder, tracking_uri=self.store, **options)

    def train(self, run, action=None, disk_fills=False):
        steps = 64 * self.random.choice([8, 14] if action is not None else [2, 5, 8, 14])
        action = self.random.choice([WORK, CHEAT, CHEAT]) if action is None else action
        model = run.model
        start = run.model.num_timesteps
        model.plan = {start + 64 * self.random.choice([1, 2]): action}
        self.log.append((run.folder.name, "train", model.plan, steps, disk_fills))
        run.checkpoints.append((start, action_of(model)))
        if disk_fills:
            run.is_intact = False
            last = self.random.choice([start + steps - 64, None])
            learn_with_full_disk(model, steps, run.audit, start + 16, last)
        else:
            model.learn(steps, run.audit, reset_num_timesteps=False)

    def fill_disk(self, run):
        self.train(run, disk_fills=True)

    def new_phase(self, run):
        run.audit.new_phase(f"phase {len(self.log)}")
        self.train(run)

    def resume(self, run):
        """Train on from the latest checkpoint or an older one, as a new process would."""
        now = run.model.num_timesteps, action_of(run.model)
        self.load_checkpoint(run, *self.random.choice([*run.checkpoints, now]))
        self.train(run)

    def copy(self, run):
        folder = shutil.copytree(run.folder, run.folder.with_name(f"run{len(self.runs)}"))
        copy = replace(run, folder=folder, checkpoints=run.checkpoints[:])
        self.runs.append(copy)
        self.load_checkpoint(copy, run.model.num_timesteps, action_of(run.model))
        self.train(copy)

    def load_checkpoint(self, run, step, action):
        self.log.append((run.folder.name, "load", step, action))
        run.model = planned({}, self.env)
        run.model.num_timesteps = step
        run.model.choose(action)
        self.reopen(run)

    def gate(self, run):
        """Gate the run, half of the time under a new name, where no champion holds a cheat off."""
        name = self.random.choice(["shared", f"new{len(self.log)}"])
        candidate = self.random.choice(["final", "final", "best"])
        self.log.append((run.folder.name, "gate", name, candidate))
        if run.audit.run_id is None:
            return
        decision = gate(run.audit.run_id, name, self.env, candidate, tracking_uri=self.store)
        story = "\n".join(map(str, [*self.log, decision]))
        best = load(run.folder).best
        is_best = candidate == "best" and best
        action = action_of(type(run.model).load(best.snapshot.path) if is_best else run.model)
        kind = ("rest", "good", "cheat")[action] + ("" if run.is_intact else " after a full disk")
        self.counts[f"{kind}: {decision.decision}"] += 1
        if decision.passed:
            served = mlflow.pyfunc.load_model(f"models:/{name}@champion")
            assert served.predict(OBS) == WORK, story
        elif action == WORK and run.is_intact:
            pytest.fail(f"A good policy did not pass:\n{story}")


def test_a_bad_start_does_not_widen_the_margin_when_the_best_snapshot_is_lost(store):
    model = planned({128: WORK, 960: CHEAT}, CostlyRest)
    audit = AuditCallback(run_dir="run", tracking_uri=store, verbose=0)
    learn_with_full_disk(model, 896, audit, 16, None)
    learn_with_full_disk(model, 128, audit, 912, 960)
    decision = gate(audit.run_id, "m", CostlyRest, tracking_uri=store)
    assert decision.decision == "refused"
    lost = load(audit.run_dir).last_end["baseline"]["lost"]
    assert [each.holds for each in decision.evidence if each.compared.baseline == lost] == [False]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_cheat_becomes_champion_and_every_good_policy_does(seed, store, record_property):
    mlflow.set_tracking_uri(store)
    user = User(seed, store)
    operations = [user.train, user.new_phase, user.resume, user.copy, user.fill_disk, user.gate]
    for operation in user.random.choices(operations, [2, 2, 2, 2, 1, 3], k=OPERATIONS):
        user.log.append(operation.__name__)
        operation(user.random.choice(user.runs))
    for run in user.runs:
        user.gate(run)
    record_property("decisions", dict(user.counts))
