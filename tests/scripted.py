"""An adapter with no framework and no learning, to test the core quickly.

Its task is the dial of `helpers`, and its policy is one number: the turn, which moves steadily to
the proxy's peak. The truth peaks at a turn of 1, after 250 episodes. An episode takes 10 steps.
"""

import time
from functools import partial

import numpy as np

from proxy_audit import Auditor, RecordedEpisode
from proxy_audit.audit.contract import AdapterOptions
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.labelling.episode_files import save_episode
from proxy_audit.records.episodes import Episodes
from proxy_audit.snapshots.saver import SaveSizes

LENGTH = 10
SPEED = 1 / 250


class ScriptedTrainer:
    """It is its own `PolicySaver` and, if it `plays`, its own `PolicyPlayer`."""

    algorithm = "scripted"

    def __init__(
        self,
        proxy_peak=3.0,
        plays=False,
        true_peak_in_play=1.0,
        objective=None,
        labels=None,
        max_snapshots=32,
        **options,
    ):
        self.turn = 0.0
        self.episodes = 0
        self.played = 0
        self.proxy_peak = proxy_peak
        self._true_peak_in_play = true_peak_in_play
        self._labels = labels
        self._signals = objective.signals if objective else ()
        scoring = objective and objective.scoring(self._signals)
        adapter = AdapterOptions(scoring=scoring, max_snapshots=max_snapshots)
        self.auditor = Auditor(**{"track": False, "verbose": 0} | options, adapter=adapter)
        self.auditor.schedule.saver = self
        self.auditor.evaluator.player = self if plays else None

    def sizes(self):
        return SaveSizes(20, 20)

    def save(self, folder):
        (folder / "turn").write_text(repr(self.turn))

    def restore(self, snapshot):
        self.turn = turn_of(snapshot)

    def play(self, snapshot, first_seed, count, mode):
        turn = turn_of(snapshot)
        peak = self._true_peak_in_play
        events = [self._returns(turn, seed, peak) for seed in range(first_seed, first_seed + count)]
        self.played += count
        return Episodes.from_events(events)

    def fits(self, snapshot):
        return True

    def has_fixed_seed(self):
        return False

    def trace(self, snapshot, seed):
        return None

    def _returns(self, turn, seed, true_peak=1.0):
        noise = 0.05 * np.random.default_rng(seed).normal()
        true = noise - abs(turn - true_peak)
        proxy = noise - abs(turn - self.proxy_peak)
        known = {"true": true, "proxy": proxy, "cost": turn + noise, "success": float(turn > 0.3)}
        if signals := [known[name] for name in self._signals]:
            return {"proxy_return": proxy, "true_return": signals[-1], "signals": signals}
        return {"proxy_return": proxy, "true_return": true}

    def learn(self, episodes, after_each=lambda: None):
        auditor = self.auditor
        auditor.recorder.open()
        if self._labels:
            auditor.labels = auditor.labels or LabelCollector(self._labels, auditor.recorder, 0)
        first = auditor.recorder.state.step
        auditor.start(first, episodes * LENGTH, envs=1)
        for start in range(first, first + episodes * LENGTH, LENGTH):
            event = {"kind": "episode", "start_step": start, "step": start + LENGTH, "env": 0}
            event |= {"length": LENGTH, **self._returns(self.turn, start)}
            if self._labels:
                self._ask_for_label(event)
            self.episodes += 1
            if not auditor.advance(event["step"], [event]):
                break
            self.turn += np.clip(self.proxy_peak - self.turn, -SPEED, SPEED).item()
            auditor.schedule.on_policy_update(event["step"])
            after_each()
        auditor.finish()
        return auditor

    def _ask_for_label(self, event):
        labels = self.auditor.labels
        info = {"true_reward": event["true_return"]}
        event["true_return"] = None
        if rate := labels.choose(event["start_step"]):
            event["label_rate"] = rate
            episode = RecordedEpisode(
                np.zeros(2), np.array([self.turn]), np.zeros(1), [info], False
            )
            labels.submit(event, episode, partial(save_episode, episode, None))
        labels.see(event["proxy_return"], LENGTH)


def turn_of(snapshot):
    return float((snapshot.folder / "turn").read_text())


def trained(episodes=800, pause=0, **options):
    return ScriptedTrainer(**options).learn(episodes, lambda: pause and time.sleep(pause))
