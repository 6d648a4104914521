"""This test follows a real step to its verdict, along the path that docs/architecture.md shows."""

import re
import sys
from itertools import groupby
from pathlib import Path
from traceback import walk_stack

from helpers import ROOT, audited, dial_model

PACKAGE = ROOT / "proxy_audit"
STATIONS = ["EpisodeReturns.finish_episode", "StartOrder.add", "verdict_of"]
"""An episode is summed in the first, put in order in the second, and judged in the last."""


def test_a_step_reaches_its_verdict_through_the_ten_files_that_the_page_names():
    paths = {}

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_qualname in STATIONS:
            callers = [each.f_code for each, _ in walk_stack(frame)][::-1]
            files = [Path(each.co_filename) for each in callers]
            ours = [x.relative_to(PACKAGE).as_posix() for x in files if x.is_relative_to(PACKAGE)]
            if "_on_step" in [each.co_name for each in callers]:
                paths.setdefault(frame.f_code.co_qualname, [name for name, _ in groupby(ours)])

    sys.setprofile(note)
    try:
        audited(dial_model(), 600)
    finally:
        sys.setprofile(None)
    followed = list(dict.fromkeys(file for station in STATIONS for file in paths[station]))
    page = (ROOT / "docs" / "architecture.md").read_text()
    section = page.partition("## The path of one episode")[2].partition("## ")[0]
    assert followed == re.findall(r"^\d+\. `([\w/]+\.py)`", section, re.MULTILINE)
    assert len(followed) <= 10
