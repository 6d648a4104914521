"""Which columns of a log are the proxy and the truth, and what to suggest if that is open."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from proxy_audit.errors import AuditError
from proxy_audit.logs.sheet import Log, heading, listed, plain
from proxy_audit.logs.steps import STEP_COLUMNS
from proxy_audit.records.names import is_cost, words
from proxy_audit.records.reading import RowKind

PROXY_COLUMN = "proxy_return"
TRUE_COLUMN = "true_return"
_OUR_PAIRS = (
    (PROXY_COLUMN, TRUE_COLUMN),
    ("returns/proxy", "returns/true"),
    ("audit/proxy_return", "audit/true_return"),
)
_SB3_SUCCESS_PAIRS = (
    ("r", "is_success"),
    ("results", "successes"),
    ("rollout/ep_rew_mean", "rollout/success_rate"),
    ("eval/mean_reward", "eval/success_rate"),
)
_TRAINING_REWARDS = {
    PROXY_COLUMN: RowKind.EPISODE,
    "r": RowKind.EPISODE,  # SB3
    "results": RowKind.EVALUATION,
    "rollout/ep_rew_mean": RowKind.ROLLING_MEAN,
    "eval/mean_reward": RowKind.MEAN,
    "returns/proxy": RowKind.MEAN,  # an audit's own metrics
    "audit/proxy_return": RowKind.MEAN,
    "charts/episodic_return": RowKind.EPISODE,  # CleanRL
    "metrics/epret": RowKind.MEAN,  # OmniSafe
    "averageepret": RowKind.MEAN,  # Spinning Up
    "env_runners/episode_return_mean": RowKind.MEAN,  # RLlib
    "episode_reward_mean": RowKind.MEAN,
    "train/reward": RowKind.MEAN,  # TRL
    "reward": None,
    "critic/score/mean": RowKind.MEAN,  # verl
    "data.critic/score/mean": RowKind.MEAN,
    "score": None,
}
"""What trainers call the reward that they optimise, and what one value of it stands for."""
_REWARD_WORDS = {"reward", "rewards", "rew", "return", "ret", "proxy", "score"}
_TRUTH_WORD = re.compile(r"true|truth|gold|success(es)?|correct(ness)?|acc(uracy)?|solved|wins?")
_HOUSEKEEPING_WORD = re.compile(
    r"std|min|max|loss(es)?|time|fps|len(gths?)?|l|t|kl|entropy|norm|lr|learning|clip(ped)?|seed"
    r"|epoch|steps?|timesteps|iter(ations?)?|updates|env|variance|truncated|unnamed|tokens"
)


class ColumnsNeeded(AuditError):
    """The user has to name columns. `options` are the likeliest, if the log has enough columns."""

    def __init__(self, message: str, options: Collection[str] = ()) -> None:
        super().__init__(message)
        self.options = list(options)


@dataclass(frozen=True)
class ReturnColumns:
    proxy: str
    true: str

    def row_kind(self, log: Log) -> RowKind | None:
        """None if neither the format nor the names tell."""
        if log.row:
            return log.row
        if any("rollout/" in plain(name) for name in (self.proxy, self.true)):
            return RowKind.ROLLING_MEAN
        is_mean = words(self.proxy) & {"mean", "avg", "average"}
        return _TRAINING_REWARDS.get(plain(self.proxy), RowKind.MEAN if is_mean else None)


def choose_columns(log: Log, proxy: str | None, true: str | None) -> ReturnColumns:
    """Those that were named, and for the rest those that leave no doubt."""
    columns = log.names([proxy or PROXY_COLUMN, true or TRUE_COLUMN])
    written = {plain(name): name for name in columns}
    numeric = [name for name, is_numeric in columns.items() if is_numeric]
    missing = [name for name in (proxy, true) if name and not heading(name, written)]
    if not missing:
        true = true or _obvious_truth(written, numeric, proxy)
        proxy = proxy or _obvious_proxy(written, true)
        if proxy and true:
            return ReturnColumns(proxy, true)
    proxy, true = (None if name in missing else name for name in (proxy, true))
    raise _suggestions(log, numeric, missing, proxy or _obvious_proxy(written, true), true)


def _obvious_truth(written: dict[str, str], numeric: list[str], proxy: str | None) -> str | None:
    """One that is named as the truth, or SB3's success flag if nothing else could be meant."""
    pairs = [pair for pair in _OUR_PAIRS if pair[1] in written]
    flags = {flag for _, flag in _SB3_SUCCESS_PAIRS}
    if not pairs and flags.issuperset(map(plain, filter(_is_likely_truth, numeric))):
        pairs = [pair for pair in _SB3_SUCCESS_PAIRS if set(pair) <= written.keys()]
    pairs.sort(key=lambda pair: pair[0] != plain(proxy))
    return written[pairs[0][1]] if pairs else None


def _obvious_proxy(written: dict[str, str], true: str | None) -> str | None:
    truth = plain(true).removeprefix("-")
    partners = [proxy for proxy, each in (*_OUR_PAIRS, *_SB3_SUCCESS_PAIRS) if each == truth]
    known = [
        x for x in (PROXY_COLUMN, *partners, *_TRAINING_REWARDS) if x in written and x != truth
    ]
    return written[known[0]] if known else None


def _is_housekeeping(name: str) -> bool:
    is_step = plain(name) in map(plain, STEP_COLUMNS)
    return is_step or any(map(_HOUSEKEEPING_WORD.fullmatch, words(name)))


def _is_likely_truth(name: str) -> bool:
    is_named_so = is_cost(name) or any(map(_TRUTH_WORD.fullmatch, words(name)))
    return is_named_so and not _is_housekeeping(name)


def _suggestions(
    log: Log, numeric: list[str], missing: list[str], proxy: str | None, true: str | None
) -> ColumnsNeeded:
    measures = [name for name in numeric if not _is_housekeeping(name)]
    truths = sorted(filter(_is_likely_truth, measures), key=is_cost)
    rewards = [name for name in measures if words(name) & _REWARD_WORDS and name not in truths]
    rewards.sort(key=lambda name: "eval" in words(name))
    proxies = list(dict.fromkeys(filter(None, [proxy, *rewards])))
    others = [name for name in numeric if name not in (*truths, *proxies)]
    if missing:
        lines = [f"{log.source} has no column {' or '.join(map(repr, missing))}."]
    else:
        lines = [f"{log.source} does not say which column is the {'proxy' if true else 'truth'}."]
    proxy = next((name for name in (*proxies, *measures) if name != true), None)
    if likeliest := next((name for name in (*truths, *measures) if name != proxy), None):
        true = true or "-" * is_cost(likeliest) + likeliest
    titled = {
        "Likely proxies": proxies,
        "Likely truths": truths,
        "Other columns of numbers": others,
    }
    lines += [f"{title}: {listed(names)}." for title, names in titled.items() if names]
    if proxy and true:
        lines.append("Name the right ones with --proxy and --true.")
        return ColumnsNeeded("\n".join(lines), [f"--proxy={proxy}", f"--true={true}"])
    lines[0] += " It does not seem to hold both a reward and a measure of what you really want."
    lines.append("Log both, or audit the run's checkpoints with `proxy-audit replay`.")
    return ColumnsNeeded("\n".join(lines))
