"""This module gives a lasting identity to the signals that the gate measures.

A signal is a quantity with one value for each episode, such as a cost. It is read from an `info`
key, or by a function of the step. A registered model keeps its signals from one gate to the next,
so the gate must be able to tell whether two are the same.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any, Literal

import cloudpickle

from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import AtEnd, Source
from proxy_audit.records.objectives import ConSat

_COMPARISONS = "comparisons"
_LONGEST_NAME = 32
"""A function's name is cut to this length, because Unity Catalog's tags are short."""
_FINGERPRINT_DIGITS = 10
_THIS_PYTHON = "{}.{}".format(*sys.version_info[:2]).encode()


@dataclass(frozen=True)
class Signal:
    """A `Signal` names a quantity to measure. Two are equal if they are read in the same way."""

    kind: Literal["key", "at_end", "function", "unreadable"]
    """An "unreadable" signal is known only by its name, so it can never be measured."""
    name: str
    fingerprint: str = ""
    """This hash of a function's code tells apart functions that have the same name."""
    source: Source | None = field(default=None, compare=False)
    """The signal is read from this source. It is None if a function is not loaded."""
    problem: str | None = field(default=None, compare=False)
    """This clause says why there is no `source`."""
    pickled: bytes | None = field(default=None, compare=False, repr=False)
    """These are the contents of the file in which a function is stored."""
    location: tuple[str, str] | None = field(default=None, compare=False)
    """If a function is stored in MLflow, these are the id of the run and the hash of the file."""

    @classmethod
    def of(cls, source: Source) -> "Signal":
        """Return the signal that is read from an `info` key, an `AtEnd` or a function."""
        if isinstance(source, str):
            return cls("key", source, source=source)
        if isinstance(source, AtEnd):
            return cls("at_end", source.key, source=source)
        full_name = getattr(source, "__name__", type(source).__name__)
        name = full_name.strip("<>").encode("ascii", "replace").decode()[:_LONGEST_NAME]
        try:
            pickled = cloudpickle.dumps(source)
            copy = pickle.loads(pickled)
            is_imported = copy is source
            contents = pickled if is_imported else _contents(copy)
        except Exception as error:
            problem = (
                f"its function cannot be stored ({error!r:.120}). Open files, locks and "
                "connections inside the function, not around it"
            )
            return cls.unreadable(name, problem)
        python = b"" if is_imported else _THIS_PYTHON
        return cls("function", name, _digest(contents), copy, pickled=python + b"\n" + pickled)

    @classmethod
    def unreadable(cls, name: str, problem: str) -> "Signal":
        return cls("unreadable", name, problem=problem)

    @classmethod
    def maximised_by(cls, rewards: RewardSources) -> "Signal":
        """Return the signal that a true reward maximises, leaving aside the limits of a ConSat.

        Any other objective, and a judge, is no single signal. It is known by its description.
        """
        if rewards.comparisons:
            return cls.described(_COMPARISONS)
        if isinstance(rewards.true, ConSat) or rewards.signals == (rewards.true,):
            return cls.of(rewards.signals[-1])
        return cls.described(rewards.true_in_words)

    @classmethod
    def described(cls, words: str) -> "Signal":
        """Return an unreadable signal that stands for the true reward with this description."""
        name = words[:_LONGEST_NAME]
        return cls("unreadable", name, _digest(words.encode()), problem="it is no single signal")

    @property
    def is_of_comparisons(self) -> bool:
        """Return whether this stands for a truth that was given as `Comparisons`."""
        return self == Signal.described(_COMPARISONS)

    def with_function(self, stored: bytes) -> "Signal":
        """Return this signal with the function in `stored`, whose hash must have been checked."""
        python, _, pickled = stored.partition(b"\n")
        if python not in (b"", _THIS_PYTHON):  # Another version's bytecode could crash this one.
            return replace(self, problem=f"its function runs only on Python {python.decode()}")
        try:
            return replace(self, source=pickle.loads(pickled), problem=None)
        except Exception as error:
            return replace(self, problem=f"its function cannot be loaded here ({error!r:.120})")

    def __str__(self) -> str:
        if self.kind == "at_end":
            return f"AtEnd({self.name})"
        return f"{self.name}#{self.fingerprint}" if self.fingerprint else self.name


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:_FINGERPRINT_DIGITS]


def _contents(function: Callable[..., Any]) -> bytes:
    """Return a function's code and the values that it uses, without its file and line numbers."""
    if not isinstance(function, FunctionType):
        return cloudpickle.dumps(function)
    used = inspect.getclosurevars(function)
    variables = sorted({**used.globals, **used.nonlocals}.items())
    values = [function.__defaults__, function.__kwdefaults__, *variables]
    pickled_values = [cloudpickle.dumps(value) for value in values]
    return repr([_instructions(function.__code__), pickled_values]).encode()


def _instructions(code: CodeType) -> list[object]:
    constants = [_instructions(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    return [code.co_code, code.co_names, constants]
