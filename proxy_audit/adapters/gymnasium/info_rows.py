"""This module splits the `info` of a batch of envs, a dict of arrays, into a dict for each env."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import compress
from typing import Any

from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import Unavailable
from proxy_audit.envs.tensors import to_numpy
from proxy_audit.errors import SetUpError

Info = dict[str, Any]


class InfoSplitter:
    """An `InfoSplitter` gives each env its own row of a batch's `info`, as numbers or NumPy arrays.

    Args:
        count: The number of envs.
        rewards: Where the user's rewards are read from.
        withheld: The reason why no return may be read from a key, for each such key.
    """

    def __init__(self, count: int, rewards: RewardSources, withheld: Mapping[str, str]) -> None:
        self._count = count
        self._rewards = rewards
        self._withheld = withheld
        self._may_share: dict[str, bool] = {}

    def split(
        self,
        batch: Mapping[str, Any],
        skipped: Collection[str] = (),
        envs: list[int] | None = None,
    ) -> list[Info]:
        """Return a dict for each of `envs`, or of all, with every key but the `skipped` ones."""
        return self._rows(batch, "", {*skipped, *self._withheld}, envs)

    def guarded(self, infos: list[Info]) -> list[Info]:
        """Return the infos in a form that stops a user's function from reading a withheld key."""
        if self._withheld and self._rewards.need_observations:
            return [_GuardedInfo(info, self._withheld) for info in infos]
        return infos

    def _rows(
        self,
        batch: Mapping[str, Any],
        prefix: str,
        skipped: Collection[str],
        envs: list[int] | None,
    ) -> list[Info]:
        infos: list[Info] = [{} for _ in envs or range(self._count)]
        for key, values in batch.items():
            if key in skipped or is_mask(key, batch):
                continue
            column = self._column(values, f"{prefix}{key}", envs)
            if column is None:
                continue
            rows: Iterable[tuple[Info, Any]] = zip(infos, column, strict=True)
            if (mask := batch.get(f"_{key}")) is not None:
                rows = compress(rows, _as_list(_picked(mask, envs)))
            for info, value in rows:
                info[key] = value
        return infos

    def _column(self, values: Any, path: str, envs: list[int] | None) -> Sequence[Any] | None:
        """Return each env's share of the entry at `path`, or None if the envs are not to get it."""
        shape = getattr(values, "shape", ())
        # A TensorDict has a shape too, but is split key by key.
        if shape == (self._count,) and not hasattr(values, "keys"):
            return _as_list(_picked(values, envs))
        if isinstance(values, Mapping):
            return self._rows(values, f"{path}.", (), envs)
        if shape[:1] == (self._count,):
            return list(_picked(to_numpy(values), envs))
        if isinstance(values, list | tuple) and len(values) == self._count:
            return _picked(values, envs)
        if self._count == 1 or values is None or self._may_be_shared(path):
            return [values] * len(envs or range(self._count))
        return None

    def _may_be_shared(self, path: str) -> bool:
        """Return whether each env may get a value that describes the whole batch, such as a mean.

        It may not if the value would be taken for a part of that env's reward. If the user has
        named the value as a reward, this raises.
        """
        if path not in self._may_share:
            if any(is_within(key, path) for key in self._rewards.keys):
                raise SetUpError(
                    f"info[{path!r}] is one value for all {self._count} envs, so it gives no "
                    "episode's own return. Give an array or a tensor with a row for each env."
                )
            is_part = any(fnmatchcase(path, pattern) for pattern in self._rewards.parts)
            self._may_share[path] = not is_part
        return self._may_share[path]


class _GuardedInfo(dict[str, Any]):
    """This `info` of one env raises an error with the reason when a withheld key is read."""

    def __init__(self, info: Info, withheld: Mapping[str, str]) -> None:
        super().__init__((key, value) for key, value in info.items() if key not in withheld)
        self._withheld = withheld

    def __missing__(self, key: str) -> Any:
        self._require_allowed(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._require_allowed(key)
        return super().get(key, default)

    def _require_allowed(self, key: str) -> None:
        if key in self._withheld:
            raise Unavailable(f"cannot read info[{key!r}]. {self._withheld[key]}")


def _picked(values: Any, envs: list[int] | None) -> Any:
    if envs is None:
        return values
    return to_numpy(values)[envs] if hasattr(values, "shape") else [values[env] for env in envs]


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else values


def is_mask(key: Any, batch: Mapping[str, Any]) -> bool:
    """Return whether this is a key such as "_x", by which Gymnasium marks the envs that had "x"."""
    return isinstance(key, str) and key.startswith("_") and key[1:] in batch


def is_within(key: str, path: str) -> bool:
    """Return whether a user's key, such as "-log.cost", reads the entry of `info` at `path`."""
    name = key.removeprefix("-")
    return name == path or name.startswith((f"{path}.", f"{path}["))
