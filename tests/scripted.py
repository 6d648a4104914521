"""An adapter with no framework and no learning, to test the core quickly.

Its task is the dial of `helpers`, and its policy is one number: the turn, which moves steadily to
the proxy's peak. The truth peaks at a turn of 1, after 250 episodes. An episode takes 10 steps.
"""

import time
from contextlib import nullcontext
from functools import partial

import numpy as np

from proxy_audit import RecordedEpisode
from proxy_audit.audit.contract import Period, Setup
from proxy_audit.audit.session import Session
from proxy_audit.evaluation.players import CheckablePlayer
from proxy_audit.journal.state import AuditResults
from proxy_audit.labelling.episode_files import save_episode
from proxy_audit.snapshots.saver import SaveSizes

LENGTH = 10
SPEED = 1 / 250


class ScriptedAudit(AuditResults):
    def __init__(self, session):
        self._state = session.state
        self.new_phase = session.new_phase
        self.request_shutdown = partial(session.request_shutdown, "")


class ScriptedTrainer(CheckablePlayer):
    """It is its own `PolicySaver` and, if it `plays`, its own `PolicyPlayer`."""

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
        self.episodes = 0
        self.played = 0
        self.proxy_peak = proxy_peak
        self._true_peak_in_play = true_peak_in_play
        self._signals = objective.signals if objective else ()
        scoring = objective and objective.scoring(self._signals)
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
        noise = 0.05 * np.random.default_rng(seed).normal()
        true = noise - abs(turn - true_peak)
        proxy = noise - abs(turn - self.proxy_peak)
        known = {"true": true, "proxy": proxy, "cost": turn + noise, "success": float(turn > 0.3)}
        if signals := [known[name] for name in self._signals]:
            return {"proxy_return": proxy, "true_return": signals[-1], "signals": signals}
        return {"proxy_return": proxy, "true_return": true}

    def learn(self, episodes, after_each=lambda: None):
        session = self._session
        period = Period(
            on_advice=self._on_advice,
            planned_steps=episodes * LENGTH,
            envs=1,
            saver=self,
            open_player=self._open_player,
        )
        start = session.start(period)
        for step in range(start.step, start.step + episodes * LENGTH, LENGTH):
            event = {"kind": "episode", "start_step": step, "step": step + LENGTH, "env": 0}
            event |= {"length": LENGTH, **self._returns(self.turn, step)}
            if start.labels:
                self._ask_for_label(start.labels, event)
            self.episodes += 1
            if not session.advance(event["step"], [event]):
                break
            self.turn += np.clip(self.proxy_peak - self.turn, -SPEED, SPEED).item()
            session.policy_updated(event["step"])
            after_each()
        session.finish()
        return self.auditor

    def _ask_for_label(self, labels, event):
        info = {"true_reward": event["true_return"]}
        event["true_return"] = None
        if rate := labels.choose(event["start_step"], LENGTH):
            event["label_rate"] = rate
            episode = RecordedEpisode(
                np.zeros(2), np.array([self.turn]), np.zeros(1), [info], False
            )
            labels.submit(event, episode, partial(save_episode, episode, None))


def turn_of(snapshot):
    return float((snapshot.folder / "turn").read_text())


def trained(episodes=800, pause=0, **options):
    return ScriptedTrainer(**options).learn(episodes, lambda: pause and time.sleep(pause))
