"""Episodes that share their randomness count as one."""

from collections import OrderedDict

import numpy as np

from proxy_audit.records.episodes import Episodes

REMEMBERED = 65_536


class GroupFilter:
    """Keeps the first labelled episode of each group, and excludes the others."""

    def __init__(self) -> None:
        self._seen: OrderedDict[object, None] = OrderedDict()

    def first_of_each(self, episodes: Episodes) -> Episodes:
        if episodes.group is None:
            return episodes
        excluded, labelled = np.not_equal(episodes.group, None), episodes.labelled  # type: ignore[call-overload]
        for row in np.flatnonzero(excluded & labelled).tolist():
            name = episodes.group[row]
            excluded[row], self._seen[name] = name in self._seen, None
            self._seen.move_to_end(name)
            if len(self._seen) > REMEMBERED:
                self._seen.popitem(last=False)
        return episodes.excluding(excluded)
