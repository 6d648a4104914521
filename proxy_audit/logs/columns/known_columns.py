"""This module finds the columns whose role is known from their exact names.

Those are proxy-audit's own names, and the ones in `trainers.py`. No values are fetched.
"""

from proxy_audit.logs.columns.column_names import is_mean, is_named_like_truth, is_outside_measure
from proxy_audit.logs.log import Log, by_plain_name, plain
from proxy_audit.logs.trainers import TRAINERS, TRAINERS_REWARDS, matches, spellings_of
from proxy_audit.records.reading import RowKind

PROXY_COLUMN = "proxy_return"
TRUE_COLUMN = "true_return"
START_STEP = "start_step"
ENV_COLUMN = "env"
_OWN_PAIRS = {
    PROXY_COLUMN: TRUE_COLUMN,
    "returns/proxy": "returns/true",
    "audit/proxy_return": "audit/true_return",
    "proxy_reward": "true_reward",
}
"""This maps each of proxy-audit's own names for the proxy to its name for the true return."""
_OWN_PROXIES = (PROXY_COLUMN, "proxy", "proxy_reward")
_SUCCESS_FLAGS = {proxy: flag for each in TRAINERS for proxy, flag in each.success_flags.items()}


def row_kind_of(proxy: str, true: str) -> RowKind | None:
    """Return what one row of these columns stands for, or None if their names do not tell."""
    known = [TRAINERS_REWARDS[x] for x in spellings_of(proxy) if x in TRAINERS_REWARDS]
    # SB3's means under "rollout/" overlap, but OpenRLHF's are each of one batch.
    is_of_openrlhf = matches(proxy, ["rollout/reward_mean"])
    if not is_of_openrlhf and any("rollout/" in plain(name) for name in (proxy, true)):
        return RowKind.ROLLING_MEAN
    if known:
        return known[0]
    if plain(proxy) == PROXY_COLUMN:
        return RowKind.EPISODE
    return RowKind.MEAN if is_mean(proxy) else None


def known_truth(log: Log, proxy: str | None) -> str | None:
    """Return the true return's column if the names alone leave no doubt, and otherwise None.

    That is a column under one of the audit's own names for the true return. Failing that, it is the
    trainer's success flag, provided that no other column is named like a true return.
    """
    written = by_plain_name(log.columns)
    pairs = {reward: truth for reward, truth in _OWN_PAIRS.items() if truth in written}
    if not pairs:
        pairs = {
            reward: flag
            for reward, flag in _SUCCESS_FLAGS.items()
            if reward in written and flag in written
        }
        others = (x for x in log.numeric_columns if plain(x) not in _SUCCESS_FLAGS.values())
        if not pairs or any(is_named_like_truth(x) or is_outside_measure(x) for x in others):
            return None
    first_truth = next(iter(pairs.values()))
    return written[pairs.get(plain(proxy), first_truth)]


def known_proxy(log: Log, true: str | None) -> str | None:
    """Return a column that has a known name for the training reward, or None if there is none.

    "proxy_return" is preferred, and then the reward that is usually logged beside the column
    `true`.
    """
    truth = plain(true).removeprefix("-")
    usable = [x for x in log.columns if x in log.numeric_columns or plain(x) == PROXY_COLUMN]
    written = {x: name for name in usable if plain(name) != truth for x in spellings_of(name)}
    pairs = _OWN_PAIRS | _SUCCESS_FLAGS
    partners = [reward for reward, partner in pairs.items() if partner == truth]
    names = [PROXY_COLUMN, *partners, *_OWN_PROXIES, *TRAINERS_REWARDS]
    return next((written[name] for name in names if name in written), None)
