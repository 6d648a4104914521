"""The text of prompts and completions, for the report and for people who label them."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from trl.trainer.utils import redact_secrets

from proxy_audit.adapters.trl.completion_sample import CompletionSample
from proxy_audit.adapters.trl.scored_batches import ScoredBatch
from proxy_audit.errors import AuditError
from proxy_audit.journal.completions_file import read_completions, write_completions
from proxy_audit.journal.state import AuditState
from proxy_audit.records.completions import Completion
from proxy_audit.records.episodes import Event

LONGEST_TEXT = 4000
WRITE_SECONDS = 30.0


def as_text(content: Any) -> str:
    """Plain text, or a conversation's messages. An image, say, is named in brackets."""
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
    """A model may print its environment's credentials, or half of a character."""
    return redact_secrets(as_text(content)).encode(errors="replace").decode()


def _shortened(text: str) -> str:
    """The end often holds the answer, so the middle goes."""
    if (excess := len(text) - LONGEST_TEXT) <= 0:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[{excess:,} characters left out]\n{text[-half:]}"


def _prompt_id(prompt: Any) -> str:
    # The repr of an image has its address, so prompts that differ only in one are not confused.
    return hashlib.sha256(ascii(prompt).encode()).hexdigest()[:16]


def save_for_people(prompt: Any, completion: Any, path: Path) -> None:
    text = f"PROMPT\n{_storable(prompt)}\n\nCOMPLETION\n{_storable(completion)}\n"
    path.with_suffix(".txt").write_text(text, encoding="utf-8")


class TextKeeper:
    """Keeps at most `most` completions in the run folder. Create it as training begins."""

    def __init__(self, state: AuditState, most: int) -> None:
        self._state = state
        self._sample = CompletionSample(most)
        self._write_due = 0.0
        with suppress(AuditError):  # a damaged sample is replaced
            self._sample.continue_from(read_completions(state.run_dir), state.step)

    def add(self, batch: ScoredBatch, episodes: list[Event]) -> None:
        sample = self._sample
        scored = ~np.isnan(batch.proxy)
        for first in range(0, len(batch), batch.per_prompt):
            rows = [row for row in range(first, first + batch.per_prompt) if scored[row]]
            if rows and sample.follows(
                _prompt_id(batch.rows["prompts"][first]), batch.in_evaluation
            ):
                row = next((row for row in rows if "label_rate" in episodes[row]), rows[0])
                sample.add_to_prompt(self._completion(batch, row, episodes[row]))
        if not batch.in_evaluation:
            excess = sample.overpayment(batch.proxy, batch.true)
            rows = [row for row, each in enumerate(episodes) if "awaited" in each]
            for row in rows if np.isnan(excess).all() else [int(np.nanargmax(excess))]:
                sample.add_overpaid(self._completion(batch, row, episodes[row]))
        self._sample.take_labels(self._state.labels, self._state.labels_awaited)
        if time.monotonic() >= self._write_due:
            self.write()

    def write(self) -> None:
        self._write_due = time.monotonic() + WRITE_SECONDS
        self._sample.take_labels(self._state.labels, self._state.labels_awaited)
        write_completions(self._state.run_dir, self._sample.kept)

    def _completion(self, batch: ScoredBatch, row: int, episode: Event) -> Completion:
        prompt = batch.rows["prompts"][row]
        text = batch.rows["completions"][row]
        return Completion(
            episode["id"],
            len(self._state.phases) - 1,
            episode["start_step"],
            _prompt_id(prompt),
            _shortened(_storable(prompt)),
            _shortened(_storable(text)),
            episode["proxy_return"],
            episode["true_return"],
            {name: score for name, score in episode["parts"].items() if score is not None},
            batch.in_evaluation,
        )
