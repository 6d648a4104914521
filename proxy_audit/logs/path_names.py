"""This module tells from the names of files and folders which logs may belong to one run.

Some words in a path say what a log holds, such as "train" and "eval". The others say which run it
is from, such as "seed3" and "ppo".
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

TRAINING_WORDS = frozenset({"train", "training"})
EVALUATION_WORDS = frozenset(
    {"eval", "evals", "evaluation", "evaluations", "val", "valid", "validation", "test"}
)
LOGGER_WORDS = frozenset({"tb", "tensorboard", "summaries", "monitor", "monitors", "completions"})
"""A trainer's folder may keep one of its logs in a subfolder that is named with these words."""
FILLER_WORDS = frozenset({"log", "logs", "metrics", "results", "progress", "history", "output"})
_SERIES_WORDS = frozenset({"reward", "rewards", "return", "returns", "proxy", "true", "truth"})
_SAMPLE_WORDS = frozenset(
    {"rollout", "rollouts", "generations", "samples", "data", "dump", "dumps"}
)
_CONTENT_WORDS = frozenset().union(
    TRAINING_WORDS, EVALUATION_WORDS, LOGGER_WORDS, FILLER_WORDS, _SERIES_WORDS, _SAMPLE_WORDS
)
STEP_WORDS = ("completions", "step", "iter", "iteration", "epoch", "checkpoint", "ckpt")
"""A number that follows one of these words in a file's name is a step."""
_ANY_STEP = re.compile(rf"(({'|'.join(STEP_WORDS)})[\W_]?)?(\*|(?<![A-Z])N\b)")
"""This stands for the step in the name of a series of files, as in eval_step_*.csv."""
RUN_WORDS = frozenset({"seed", "run", "trial", "s", "exp", "experiment", "rep", "repeat"})
"""A number that follows one of these words tells one run from another."""
_DOWNLOAD = re.compile(r"(?P<run>run[-_].*?)-tag-(?P<tag>.+)", re.IGNORECASE)


def tokens(name: str) -> list[str]:
    """Return the words and numbers in a name, in lower case and in their order."""
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def name_tokens(name: str) -> list[str]:
    """Return the words and numbers in a name, without those that only say what a log holds."""
    return [word for word in tokens(_ANY_STEP.sub("", name)) if word not in _CONTENT_WORDS]


def run_tokens(path: Path, series: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the words and numbers of a path that may tell one run from another.

    The words of the names in `series` are left out, because a file may be named after its series.
    """
    path = path.absolute()
    name = path.name if path.is_dir() else path.stem
    if download := _DOWNLOAD.fullmatch(name):
        name = download["run"]
    in_series = {word for each in series for word in tokens(each) if not word.isdigit()}
    in_folders = tokens(str(path.parent))
    in_name = [word for word in name_tokens(name) if word not in in_series]
    return tuple(word for word in (*in_folders, *in_name) if word not in _CONTENT_WORDS)


def is_named_as_evaluation(path: Path | str) -> bool:
    return not EVALUATION_WORDS.isdisjoint(tokens(Path(path).name))


def run_numbers(name: str) -> dict[str, int]:
    """Return the numbers that a name gives to its run, such as {"seed": 3} for "seed_3.log"."""
    pairs = pairwise(tokens(name))
    return {word: int(after) for word, after in pairs if word in RUN_WORDS and after.isdecimal()}


def downloaded_tag(path: Path) -> str:
    """Return the tag in the name of a download from TensorBoard, or the stem of a renamed one."""
    download = _DOWNLOAD.fullmatch(path.stem)
    return download["tag"] if download else path.stem
