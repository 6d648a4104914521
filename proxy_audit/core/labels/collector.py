"""Choosing episodes to label as they start, and taking their labels as they come."""

import queue
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.core.labels.judge import START_SECONDS, Answer, Judge
from proxy_audit.core.recorder import Recorder, label_record
from proxy_audit.integrations.gymnasium.recording import Labels, RecordedEpisode, Tape
from proxy_audit.integrations.gymnasium.sources import Batch, Step
from proxy_audit.records.episodes import LARGEST_RETURN, Record, episode_id
from proxy_audit.stats.label_budget import LabelBudget
from proxy_audit.storage.episodes import Film, save_replay
from proxy_audit.storage.labels import add_labels, read_labels

LONGEST_BACKLOG = 256
MOST_FAILURES_AT_CLOSE = 3


@dataclass
class _Chosen:
    rate: float
    tape: Tape
    film: Film | None


class Labeller:
    def __init__(self, labels: Labels, recorder: Recorder, seed: int | None) -> None:
        audit = recorder.audit
        self._labels, self._recorder = labels, recorder
        self._budget = LabelBudget(labels.share, labels.count, audit.episode_count, audit.asked)
        self._random = np.random.default_rng(None if seed is None else [seed, audit.step, 0x1ABE1])
        self._chosen: dict[int, _Chosen] = {}
        self._pending: dict[str, tuple[Record, RecordedEpisode]] = {}
        self._judge: Judge | None = None
        self._offset = read_labels(audit.run_dir)[1]
        self._last_step, self._length = 0, 0.0

    def begin(self, env: VecEnv, last_step: int, restarted: bool) -> None:
        self._env, self._last_step = env, last_step
        self._judge = Judge(self._labels) if self._labels.judge else None
        if restarted:
            self._chosen.clear()
            self._choose(range(env.num_envs), self._recorder.audit.step)

    def _choose(self, envs: Iterable[int], step: int) -> None:
        left = (self._last_step - step) / (self._length or 100)
        for env in envs:
            rate = self._budget.rate(left) * (len(self._pending) < LONGEST_BACKLOG)
            if self._random.random() < rate:
                self._budget.spend()
                films = self._judge is None and self._env.render_mode == "rgb_array"
                self._chosen[env] = _Chosen(rate, Tape(), Film() if films else None)

    def on_step(self, batch: Batch, ended: list[Record]) -> None:
        """Marks the chosen among `ended`, so call it before they are recorded."""
        with self._recorder.shielded("Recording an episode"):
            for env, chosen in self._chosen.items():
                chosen.tape.add(Step(batch, env))
                if chosen.film and not batch.dones[env]:  # else the env shows the next episode
                    chosen.film.shoot(self._env, env)
        for episode in ended:
            self._length += (episode["length"] - self._length) * (0.05 if self._length else 1)
            if episode["proxy_return"] is not None:
                self._budget.see_episode(episode["proxy_return"])
            if (done := self._chosen.pop(episode["env"], None)) and "partial" not in episode:
                episode["label_rate"] = done.rate
                with self._recorder.shielded("Keeping an episode for its label"):
                    self._hand_over(episode, done)
        if ended:
            self._choose([episode["env"] for episode in ended], ended[0]["step"])

    def _hand_over(self, record: Record, chosen: _Chosen) -> None:
        if chosen.tape.overflowed:
            raise ValueError("it is too long to record")
        name, episode = episode_id(record), chosen.tape.episode()
        if self._judge is None:
            save_replay(self._recorder.audit.run_dir, name, episode, chosen.film)
            return
        self._judge.ask(name, episode)
        self._pending[name] = record, episode
        self._recorder.audit.awaited.add(name)

    def collect(self) -> None:
        """Take the judge's answers so far, and any that a person has imported."""
        while self._judge and not self._judge.answers.empty():
            self._take(*self._judge.answers.get())
        arrived, self._offset = read_labels(self._recorder.audit.run_dir, self._offset)
        if any(label.get("by") != "judge" for label in arrived):
            self._recorder.rebuild()
        self._budget.see_finding(self._recorder.audit.last_reviewed.watch.reviewed)

    def wait(self) -> None:
        """For the answers still owed, unless the judge keeps failing."""
        failures = 0
        while self._judge and self._pending and failures < MOST_FAILURES_AT_CLOSE:
            try:
                name, answer = self._judge.answers.get(timeout=self._labels.timeout + START_SECONDS)
            except queue.Empty:
                break
            failures = failures + 1 if str(answer[1]).startswith("took") else 0
            self._take(name, answer)
        self.collect()

    def end(self) -> None:
        if self._judge:
            self._judge.close()
            self._judge = None
        for name in list(self._pending):
            self._take(name, (None, "had not answered when training ended"))

    def _take(self, name: str, answer: Answer) -> None:
        (record, episode), (value, problem) = self._pending.pop(name), answer
        audit = self._recorder.audit
        audit.awaited.discard(name)
        if value is not None and not abs(value) <= LARGEST_RETURN:
            problem = f"returned {value}"
        elif outside := audit.settings.out_of_bounds(value, None):
            problem = f"returned {outside}"
        with self._recorder.shielded("Storing a label"):
            if value is None or problem:
                save_replay(audit.run_dir, name, episode, None)
                self._recorder.note(
                    "judge", f"Episode {name} has no label: the judge {str(problem).rstrip('.')}."
                )
            else:
                audit.labels[name] = value
                add_labels(audit.run_dir, [label_record(record, value, "judge")], self._offset)
