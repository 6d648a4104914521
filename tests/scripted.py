"""This module is an adapter with no framework and no learning, which tests the core quickly.

Its task is the dial of `helpers`, and its policy is one number: the turn, which moves steadily to
the proxy's peak. The truth peaks at a turn of 1, after 250 episodes. An episode takes 10 steps.
"""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from proxy_audit import RecordedEpisode
from proxy_audit.audit.contract import Lineage, Period, Setup
from proxy_audit.audit.session import Session
from proxy_audit.evaluation.players import CheckablePlayer
from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.state import AuditResults
from proxy_audit.labelling.choosing_episodes import Chosen
from proxy_audit.labelling.episode_files import save_episode
from proxy_audit.snapshots.saver import SaveSizes

LENGTH = 10
"""Every episode takes this many steps."""
SPEED = 1 / 250
"""The policy's turn moves this far towards the proxy's peak after each episode."""


class ScriptedAudit(AuditResults):
    """This class shows a session's results, as `AuditCallback` would to its user."""

    def __init__(self, session):
        self._state = session.state
        self.new_phase = session.new_phase
        self.request_shutdown = partial(session.request_shutdown, "")


class ScriptedTrainer(CheckablePlayer):
    """This trainer is its own `PolicySaver` and, if it `plays`, its own `PolicyPlayer`.

    In evaluation the true return peaks at `true_peak_in_play`, so that it can differ from training.
    Any further options go to the audit's `Setup`.
    """

    algorithm = "scripted"

    def __init__(
        self,
        proxy_peak=3.0,
        plays=False,
        true_peak_in_play=1.0,
        objective=None,
        labels=None,
        on_advice="warn",
        **options,
    ):
        self.turn = 0.0
        self.marks = {}
        self.truths = {}
        self.episodes = 0
        self.played = 0
        self.proxy_peak = proxy_peak
        self._true_peak_in_play = true_peak_in_play
        self._signals = objective.signals if objective else ()
        scoring = objective.scoring(self._signals) if objective else None
        self._on_advice = on_advice
        self._open_player = (lambda meter: nullcontext(self)) if plays else None
        options = {"track": False, "verbose": 0} | options
        self._session = Session(Setup(scoring=scoring, labels=labels, **options))
        self.auditor = ScriptedAudit(self._session)

    def sizes(self):
        return SaveSizes(20, 20)

    def save(self, folder):
        (folder / "turn").write_text(repr(self.turn))

    def restore(self, snapshot):
        self.turn = turn_of(snapshot)

    def play(self, batch):
        turn = turn_of(batch.snapshot)
        seeds = range(batch.first_seed, batch.first_seed + batch.count)
        self.played += batch.count
        return [self._returns(turn, seed, self._true_peak_in_play) for seed in seeds]

    def try_out(self, snapshot):
        return None

    def fits(self, snapshot):
        return True

    def has_fixed_seed(self):
        return False

    def observations_differ(self, snapshot, first_seed):
        return True

    def _returns(self, turn, seed, true_peak=1.0):
        """Return the returns of one episode of the policy with this turn."""
        noise = 0.05 * np.random.default_rng(seed).normal()
        true = noise - abs(turn - true_peak)
        proxy = noise - abs(turn - self.proxy_peak)
        known = {"true": true, "proxy": proxy, "cost": turn + noise, "success": float(turn > 0.3)}
        if signals := [known[name] for name in self._signals]:
            return {"proxy_return": proxy, "true_return": signals[-1], "signals": signals}
        return {"proxy_return": proxy, "true_return": true}

    def learn(self, episodes, after_each=lambda: None):
        """Train for this many episodes, or until the audit says to stop, and return the audit."""
        session = self._session
        period = Period(
            on_advice=self._on_advice,
            planned_steps=episodes * LENGTH,
            envs=1,
            saver=self,
            lineage=Lineage(self.marks, lambda snapshot: turn_of(snapshot) == self.turn),
            open_player=self._open_player,
        )
        start = session.start(period)
        for step in range(start.step, start.step + episodes * LENGTH, LENGTH):
            event = {
                "kind": "episode",
                "start_step": step,
                "step": step + LENGTH,
                "env": 0,
                "length": LENGTH,
                **self._returns(self.turn, step),
            }
            if start.collector:
                self._hand_over(start.collector, event)
            self.episodes += 1
            if not session.advance(event["step"], [event]):
                break
            self.turn += np.clip(self.proxy_peak - self.turn, -SPEED, SPEED).item()
            session.policy_updated(event["step"])
            after_each()
        session.finish()
        return self.auditor

    def _hand_over(self, collector, event):
        info = {"true_reward": event["true_return"]}
        self.truths[f"env0_step{event['start_step']}"] = event["true_return"]
        event["true_return"] = None
        if rate := collector.choose(event["start_step"], LENGTH):
            collector.mark(event, rate)
            episode = RecordedEpisode(
                np.zeros(2), np.array([self.turn]), np.zeros(1), [info], False
            )
            collector.submit(event, Chosen(episode, partial(save_episode, episode, None)))


def turn_of(snapshot):
    """Return the policy that a snapshot holds, which is one number."""
    return float((snapshot.folder / "turn").read_text())


def trained(episodes=800, pause=0, **options):
    """Return the audit of a whole training, which waits `pause` seconds after each episode."""

    def wait():
        if pause:
            time.sleep(pause)

    return ScriptedTrainer(**options).learn(episodes, wait)


def recorded(run_dir, kind):
    """Return the events of one kind in a run's journal."""
    events = JournalReader(journal_path(Path(run_dir)))
    return [event for event in events if event["kind"] == kind]
