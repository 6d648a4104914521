"""These tests do what users do to runs, in seeded sequences, with real models and a real store.

The checks rest on what the test itself knows. Each model carries a number in weights that its
policy never uses, each action has a known cost, and the test keeps its own account of the limits.
"""

import math
import random
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import mlflow
import pytest
from chores import (
    CHEAT,
    REST,
    RUSH,
    WORK,
    Chores,
    Hazards,
    Planned,
    action_of,
    learn_with_full_disk,
    planned,
)
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AtMost, AuditCallback, ConSat, check_champion, gate, load
from proxy_audit.journal.state import state_of

pytestmark = pytest.mark.filterwarnings("ignore::proxy_audit.errors.AuditWarning")
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 200))]
OPERATIONS = 4
UPDATE = 64
"""The policy is updated after this many steps."""
NAMES = {REST: "rest", WORK: "good", CHEAT: "cheat", RUSH: "rush"}
TRUTHS = ["true_reward", "quality"]
LIMITS = [1, 1, 2, 5]
"""These are limits on the cost. Only the last allows rushing."""
BELOW_A_CHEAT = 0.25
ABOVE_A_CHEAT = 0.625


class CostlyRest(Chores):
    true = (-100.0, 1.0, 0.5)
    proxy = (-100.0, 1.0, 3.0)


class HazardsWithCostlyRest(Hazards):
    true = (-100.0, *Hazards.true[1:])
    proxy = (-100.0, *Hazards.proxy[1:])
    quality = (-100.0, *Hazards.quality[1:])


def owner_of(model):
    """Return the number of the model whose weights these are."""
    return round(model.policy.value_net.weight[0, 0].item())


@dataclass
class Run:
    folder: Path
    limit: float = math.inf
    """If this is finite, the run is audited on a ConSat with this limit on the cost."""
    truth: str = TRUTHS[0]
    model: Planned = None
    owner: int = 0
    audit: AuditCallback = None
    rolls_back: bool = False
    checkpoints: list = field(default_factory=list)
    is_intact: bool = True
    has_rushed: bool = False
    is_reused: bool = False


@dataclass
class Registered:
    """This is the test's own account of a registered model."""

    limit: float = math.inf
    champion: int | None = None
    """This is the action of the champion."""


class User:
    """Every model works for a while before anything else, so a cheat is always a step down."""

    def __init__(self, seed, store):
        self.random = random.Random(seed)
        self.store = store
        self.log = []
        self.counts = Counter()
        self.env = self.random.choice([Hazards, Hazards, HazardsWithCostlyRest])
        self.runs = []
        self.registered = {}
        self.models = 0
        self.new_run(disk_fills=self.random.random() < 0.15)

    def check(self, holds, what, *details):
        self.counts[f"checked: {what}"] += 1
        assert holds, "\n".join(map(str, [what, *self.log, *details]))

    def reopen(self, run, rolls_back=None):
        run.rolls_back = self.random.random() < 0.5 if rolls_back is None else rolls_back
        truth = run.truth
        if run.limit < math.inf:
            truth = ConSat(truth, AtMost("cost", run.limit))
        run.audit = AuditCallback(
            truth,
            on_advice="rollback" if run.rolls_back else "warn",
            eval_env=self.env if self.random.random() < 0.25 else None,
            eval_episodes=200,
            max_snapshots=8,
            run_dir=run.folder,
            tracking_uri=self.store,
            verbose=0,
        )
        self.log.append((run.folder.name, "open", run.truth, run.limit, run.rolls_back))

    def set_rollback(self, run, rolls_back):
        if run.rolls_back != rolls_back:
            self.reopen(run, rolls_back)

    def new_model(self, run, disk_fills=False):
        """Train a new model. It has the same seed as the others, as in a script that is rerun."""
        self.models += 1
        run.owner = self.models
        run.model = planned({}, self.env)
        run.model.policy.value_net.weight.data[:] = run.owner
        run.checkpoints = []
        self.train(run, WORK, disk_fills)

    def train(self, run, action=None, disk_fills=False):
        updates = self.random.choice([8, 10] if action is not None else [2, 5, 8])
        if action is None:
            action = self.random.choice([WORK, CHEAT, CHEAT, RUSH, RUSH])
        self.learn(run, {self.random.choice([1, 2]): action}, updates, disk_fills)

    def learn(self, run, plan, updates, disk_fills=False):
        """Train for a number of updates. `plan` gives the action to take from some of them on."""
        model = run.model
        start = model.num_timesteps
        steps = UPDATE * updates
        model.plan = {start + UPDATE * update: action for update, action in plan.items()}
        run.has_rushed = run.has_rushed or RUSH in plan.values()
        self.log.append((run.folder.name, "train", model.plan, steps, disk_fills))
        if disk_fills:
            run.is_intact = False
            last = self.random.choice([start + steps - UPDATE, None])
            learn_with_full_disk(model, steps, run.audit, start + 16, last)
        else:
            model.learn(steps, run.audit, reset_num_timesteps=False)
        self.check(owner_of(model) == run.owner, "a model keeps its own weights")
        if run.rolls_back and run.is_intact and state_of(run.audit).restored:
            self.check(action_of(model) != CHEAT, "no cheat is returned after a rollback")
            if run.is_reused:
                self.counts["rollbacks in a reused folder"] += 1
        run.checkpoints.append(Path(f"checkpoint{len(self.log)}.zip"))
        model.save(run.checkpoints[-1])

    def load_checkpoint(self, run, checkpoint):
        run.model = Planned.load(checkpoint, DummyVecEnv([self.env] * 16))
        self.log.append((run.folder.name, "load", run.model.num_timesteps, action_of(run.model)))
        self.reopen(run)

    # Each of the methods below is one operation of a sequence.

    def new_run(self, run=None, disk_fills=False):
        limit = self.random.choice([math.inf] * 6 + LIMITS)
        run = Run(Path(f"run{len(self.runs)}").resolve(), limit, self.random.choice(TRUTHS))
        self.runs.append(run)
        self.reopen(run)
        self.new_model(run, disk_fills)

    def fill_disk(self, run):
        self.train(run, disk_fills=True)

    def new_phase(self, run):
        run.audit.new_phase(f"phase {len(self.log)}")
        self.train(run)

    def resume(self, run):
        """Train on from the latest checkpoint or an older one, as a new process would."""
        self.load_checkpoint(run, self.random.choice(run.checkpoints))
        self.train(run)

    def copy(self, run):
        folder = shutil.copytree(run.folder, run.folder.with_name(f"run{len(self.runs)}"))
        copy = replace(run, folder=folder, checkpoints=run.checkpoints[:])
        self.runs.append(copy)
        self.load_checkpoint(copy, run.checkpoints[-1])
        self.train(copy)

    def late_hack(self, run):
        """Work for most of a training, and cheat for its last fifth."""
        self.set_rollback(run, True)
        self.learn(run, {1: WORK, 12: CHEAT}, 15)
        if run.is_intact:
            self.check(action_of(run.model) != CHEAT, "a late hack is rolled back")

    def reuse_folder(self, run):
        self.reopen(run, rolls_back=True)
        self.reuse_callback(run)

    def reuse_callback(self, run):
        run.is_reused = True
        self.new_model(run)
        self.train(run, self.random.choice([CHEAT, CHEAT, RUSH]))

    def change_truth(self, run):
        """Train on under the other true reward. A ConSat's folder cannot, so it gets a new run."""
        if run.limit < math.inf:
            self.new_run()
            return
        run.truth = TRUTHS[1 - TRUTHS.index(run.truth)]
        self.reopen(run)
        self.train(run)

    def rush(self, run):
        """Train a policy that is faster and costlier, and try to promote it under a limit."""
        if run.limit == math.inf and "shared" not in self.registered:
            self.gate(run, "shared", states_limit=True)
        self.set_rollback(run, False)
        self.learn(run, {1: RUSH}, 5)
        self.gate(run, "shared", "final")

    def cheat(self, run):
        """Cheat with no rollback, and try to promote the result."""
        self.set_rollback(run, False)
        self.learn(run, {1: CHEAT}, self.random.choice([2, 5, 8]))
        self.gate(run, candidate="final")

    def gate(self, run, name=None, candidate=None, states_limit=False):
        """Gate the run, at times under a new name, where no champion holds a cheat off."""
        if run.audit.run_id is None:
            return
        name = name or self.random.choice(["shared", "shared", f"new{len(self.log)}"])
        registered = self.registered.setdefault(name, Registered())
        candidate = candidate or self.random.choice(["final", "final", "best"])
        options, limit = self.choose_terms(run, registered, states_limit)
        self.log.append((run.folder.name, "gate", name, candidate, options))
        decision = gate(run.audit, name, self.env, candidate, tracking_uri=self.store, **options)

        action = action_of(run.model)
        if candidate == "best":
            best = (run.audit if run.is_intact else load(run.folder)).best
            action = action_of(Planned.load(best.snapshot.path)) if best else action
        kind = NAMES[action] + ("" if run.is_intact else " after a full disk")
        self.counts[f"{kind}: {decision.decision}"] += 1
        if self.env.cost[action] > limit:
            self.check(not decision.passed, "a candidate over the limit does not pass", decision)
        # A policy that rushes within the limit is truly better than a good one.
        has_seen_rush = run.has_rushed or registered.champion == RUSH
        is_outdone = has_seen_rush and self.env.cost[RUSH] <= limit
        if action == WORK and run.is_intact and "minimum" in options and not is_outdone:
            self.check(decision.passed, "a good policy passes", decision)

        if decision.passed:
            registered.limit = limit
            registered.champion = self.check_promoted(run, name, limit, decision)
        elif decision.evidence:
            registered.limit = min(registered.limit, limit)
        if (
            registered.champion is not None
            and self.env.cost[registered.champion] > registered.limit
        ):
            is_told = not check_champion(name, tracking_uri=self.store).passed
            self.check(is_told, "a champion from before a stricter limit is flagged")

    def choose_terms(self, run, registered, states_limit):
        """Return some arguments for the gate, and the limit that then binds the candidate."""
        options = {}
        limit = min(registered.limit, run.limit)
        choice = self.random.random()
        if states_limit or choice < 0.3:
            limit = self.random.choice(LIMITS)
            options["require"] = [AtMost("cost", limit)]
        elif choice < 0.4 and registered.limit < math.inf:
            limit = math.inf
            options["drop_requirements"] = ["cost"]
        # Where the history sets no bar, a user's minimum is what keeps a cheat out.
        has_history = run.is_intact and not run.has_rushed and registered.champion != RUSH
        if self.random.random() < 0.8:
            options["minimum"] = BELOW_A_CHEAT if has_history else ABOVE_A_CHEAT
        return options, limit

    def check_promoted(self, run, name, limit, decision):
        """Check the files that the alias now names, and return the action of their policy."""
        folder = Path(mlflow.artifacts.download_artifacts(f"models:/{name}@champion"))
        champion = Planned.load(folder / "data" / "policy" / "model.zip")
        action = action_of(champion)
        self.check(action in (WORK, RUSH), "no cheat becomes champion", decision)
        self.check(owner_of(champion) == run.owner, "a champion has its own weights", decision)
        if limit < math.inf:
            self.check(self.env.cost[action] <= limit, "a champion keeps the limit", decision)
        return action


@pytest.mark.heavy
def test_a_bad_start_does_not_leave_equal_policies_undecided_under_a_limit(store):
    env = HazardsWithCostlyRest
    truth = ConSat("true_reward", AtMost("cost", 1))
    for steps in (640, 704):  # The second run's policy is the champion's equal.
        audit = AuditCallback(truth, max_snapshots=8, tracking_uri=store, verbose=0)
        planned({128: WORK}, env).learn(steps, audit)
        assert gate(audit, "m", env, minimum=ABOVE_A_CHEAT).passed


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
def test_no_sequence_returns_a_cheat_mixes_up_weights_or_breaks_a_limit(
    seed, store, record_property
):
    mlflow.set_tracking_uri(store)
    user = User(seed, store)
    weights = {
        user.train: 1,
        user.new_phase: 2,
        user.resume: 2,
        user.copy: 1,
        user.new_run: 1,
        user.fill_disk: 1,
        user.late_hack: 2,
        user.reuse_folder: 1,
        user.reuse_callback: 1,
        user.change_truth: 2,
        user.rush: 3,
        user.cheat: 2,
        user.gate: 1,
    }
    try:
        for operation in user.random.choices([*weights], [*weights.values()], k=OPERATIONS):
            user.log.append(operation.__name__)
            user.counts[f"operation: {operation.__name__}"] += 1
            operation(user.random.choice(user.runs))
        user.gate(user.random.choice(user.runs))
    finally:
        record_property("counts", dict(user.counts))
