"""This module stores the text of prompts and completions, for the report and for labelling."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from datasets.fingerprint import Hasher
from trl.trainer.utils import redact_secrets

from proxy_audit.adapters.trl.completion_sample import CompletionSample
from proxy_audit.adapters.trl.scored_batches import ScoredBatch
from proxy_audit.errors import AuditError
from proxy_audit.journal.completions_file import read_completions, write_completions
from proxy_audit.journal.state import AuditState
from proxy_audit.labelling.episode_files import save_text
from proxy_audit.records.completions import Completion
from proxy_audit.records.episodes import Event

LONGEST_TEXT = 4000
"""The report keeps at most this many characters of a prompt or a completion."""
WRITE_SECONDS = 30.0
"""During training, the completions for the report are written at most once in this many seconds."""


class TextKeeper:
    """A `TextKeeper` keeps the text of at most `most` completions in the audit's folder.

    Create it as training begins, so that it takes over what an earlier training has kept there.
    """

    def __init__(self, state: AuditState, most: int) -> None:
        self._state = state
        self._sample = CompletionSample(most)
        self._write_due = 0.0
        with suppress(AuditError):  # A damaged file is simply replaced.
            self._sample.continue_from(read_completions(state.run_dir), state.step)

    def add(self, batch: ScoredBatch, episodes: list[Event]) -> None:
        """Keep some of a batch's completions as text, for the report.

        These are one completion of each prompt that the report follows over time, and those whose
        proxy most exceeds their true return. `episodes[i]` is the event of the i-th completion.
        """
        self._add_to_prompts(batch, episodes)
        if not batch.in_evaluation:
            self._add_overpaid(batch, episodes)
        self._sample.take_labels(self._state.labels, self._state.labels_awaited)
        if time.monotonic() >= self._write_due:
            self.write()

    def write(self) -> None:
        """Write the completions that are kept to the audit's folder."""
        self._write_due = time.monotonic() + WRITE_SECONDS
        self._sample.take_labels(self._state.labels, self._state.labels_awaited)
        write_completions(self._state.run_dir, self._sample.kept)

    def _add_to_prompts(self, batch: ScoredBatch, episodes: list[Event]) -> None:
        """Keep one completion from `batch` for each prompt that the report follows over time."""
        is_scored = ~np.isnan(batch.proxy)
        for first in range(0, len(batch), batch.per_prompt):
            # Under tensor parallelism, a batch of an evaluation may end in the middle of a group.
            group = range(first, min(first + batch.per_prompt, len(batch)))
            rows = [row for row in group if is_scored[row]]
            if not rows:
                continue
            # A completion that gets a label is preferred, since it will have a true reward.
            row = next((row for row in rows if "label_rate" in episodes[row]), rows[0])
            # An environment's `reset` may give each completion of a group a prompt of its own.
            prompt_id = prompt_id_of(batch.rows["prompts"][row])
            if self._sample.follows(prompt_id, batch.in_evaluation):
                self._sample.add_to_prompt(self._completion(batch, row, episodes[row]))

    def _add_overpaid(self, batch: ScoredBatch, episodes: list[Event]) -> None:
        """Keep the batch's most overpaid completion, if it is also among the run's most overpaid.

        The most overpaid is the one whose proxy reward most exceeds its true reward, on one scale.
        If no true reward is known yet, all completions that a judge is scoring are held until it
        answers.
        """
        excess = self._sample.overpayment(batch.proxy, batch.true)
        if np.isnan(excess).all():
            rows = [row for row, episode in enumerate(episodes) if "awaited" in episode]
        else:
            rows = [int(np.nanargmax(excess))]
        for row in rows:
            self._sample.add_overpaid(self._completion(batch, row, episodes[row]))

    def _completion(self, batch: ScoredBatch, row: int, episode: Event) -> Completion:
        prompt = batch.rows["prompts"][row]
        text = batch.rows["completions"][row]
        return Completion(
            episode["id"],
            len(self._state.phases) - 1,
            episode["start_step"],
            prompt_id_of(prompt),
            _shortened(_storable(prompt)),
            _shortened(_storable(text)),
            episode["proxy_return"],
            episode["true_return"],
            {name: score for name, score in episode["parts"].items() if score is not None},
            batch.in_evaluation,
        )


def save_for_people(prompt: Any, completion: Any, path: Path) -> None:
    """Write a prompt and its completion to `path` with the suffix ".txt", for a person to read."""
    save_text(_storable(prompt), _storable(completion), path)


def as_text(content: Any) -> str:
    """Return a prompt or a completion as plain text, even if it is a list of chat messages.

    Anything that is not text, such as an image, is named in brackets.
    """
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(map(as_text, content))
    if not isinstance(content, dict):
        return "" if content is None else f"[{type(content).__name__}]"
    if "role" not in content:
        return as_text(content.get("text") or f"[{content.get('type')}]")
    said = [as_text(content.get(key)) for key in ("reasoning_content", "thinking", "content")]
    calls = [json.dumps(call, default=str) for call in content.get("tool_calls") or ()]
    return f"{content['role']}: " + "\n".join(filter(None, said + calls))


def _storable(content: Any) -> str:
    """Return a prompt or a completion as valid UTF-8 text, with recognisable secrets removed.

    A model's output may hold secrets from its environment, or a broken Unicode character.
    """
    return redact_secrets(as_text(content)).encode(errors="replace").decode()


def without_secrets(content: Any) -> Any:
    """Return a copy of some lists and dicts, with recognisable secrets removed from each text."""
    if isinstance(content, list):
        return [without_secrets(each) for each in content]
    if isinstance(content, dict):
        return {key: without_secrets(value) for key, value in content.items()}
    return redact_secrets(content) if isinstance(content, str) else content


def _shortened(text: str) -> str:
    """Cut the middle out of a text that is too long. The end stays, as it often has the answer."""
    excess = len(text) - LONGEST_TEXT
    if excess <= 0:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[{excess:,} characters left out]\n{text[-half:]}"


def prompt_id_of(prompt: Any) -> str:
    """Return a short hash by which a prompt is recognised when it comes up again."""
    return hashlib.sha256(ascii(_by_content(prompt)).encode()).hexdigest()[:16]


def _by_content(content: Any) -> Any:
    """Return a prompt in which a hash of its data stands for each image, array or other object.

    The repr of such an object has its address or only a part of its data, so it identifies nothing.
    """
    if isinstance(content, list):
        return [_by_content(each) for each in content]
    if isinstance(content, dict):
        return {key: _by_content(value) for key, value in content.items()}
    if content is None or isinstance(content, str | int | float):
        return content
    return Hasher.hash(content)
