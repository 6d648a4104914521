"""Episodes that share their randomness count as one."""

from collections import OrderedDict

import numpy as np

from proxy_audit.records.episodes import Episodes

REMEMBERED = 65_536


class Groups:
    """The first labelled episode of a group speaks for it."""

    def __init__(self) -> None:
        self._seen: OrderedDict[object, None] = OrderedDict()

    def first_of_each(self, episodes: Episodes) -> Episodes:
        if episodes.group is None:
            return episodes
        aside = ~episodes.labelled
        for row in np.flatnonzero(~aside).tolist():
            if (name := episodes.group[row]) is not None:
                aside[row] = name in self._seen
                self._seen[name] = None
                self._seen.move_to_end(name)
                if len(self._seen) > REMEMBERED:
                    self._seen.popitem(last=False)
        return episodes.setting_aside(aside)
