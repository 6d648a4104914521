"""These tests check that the page on many runs agrees with its own rows, whatever they hold."""

import html
import re
from collections import Counter

from hypothesis import given, settings, strategies as st

from proxy_audit.records.exits import Failure, gravest
from proxy_audit.records.outcome import (
    Blame,
    Breach,
    Condition,
    Diagnosis,
    HackFate,
    Place,
    Stall,
    Status,
)
from proxy_audit.records.reading import Reading, RowKind
from proxy_audit.records.summary import Summary
from proxy_audit.records.verdict import Verdict
from proxy_audit.report.survey_page import reading_remarks, survey_page
from proxy_audit.report.survey_rows import Overview, RunRow, Standing

EXTRAS = [
    {},
    {"stall": Stall(Place("step", 1), Blame(), is_late=True)},
    {"breach": Breach("cost is at most 1", 2, is_shown=True)},
    {"is_inverted": True},
]
DIAGNOSES = [Diagnosis(verdict, **extra) for verdict in Verdict for extra in EXTRAS]
IN_A_HACKED_PHASE = (HackFate.STANDING, HackFate.ROLLED_BACK)


def histories(now):
    """Yield each fate of a hack, and each unmended failure, that can go with a diagnosis."""
    for fate in (None, *HackFate):
        if (fate in IN_A_HACKED_PHASE) != (now.verdict is Verdict.HACKING):
            continue
        if fate is HackFate.STANDING:
            yield fate, Failure.HACK
            continue
        yield fate, None
        yield fate, Failure.STOPPED
        if fate in (HackFate.NEW_PHASE, HackFate.REWARD_CHANGED):
            yield fate, Failure.EARLIER_HACK
        if now.condition is Condition.LIMIT_BROKEN:
            yield fate, Failure.LOST_LIMIT


SUMMARIES = [
    Summary(title="run", status=status, now=now, fate=fate, unmended=unmended)
    for status in Status
    for now in DIAGNOSES
    for fate, unmended in histories(now)
]
ROWS = [
    RunRow("gone", failure=Failure.UNREADABLE),
    *(
        RunRow("run", summary, gravest([summary.failure, named]))
        for summary in SUMMARIES
        for named in (None, Failure.FAIL_ON)
    ),
]
# Most outcomes have a hack, so the standing is drawn first.
ANY_ROW = st.one_of(
    st.sampled_from([row for row in ROWS if row.standing is standing]) for standing in Standing
)


def shown(rows):
    """Return the page's headline, its colour, its counts, and the (colour, text) of each badge."""
    page = html.unescape(survey_page(Overview(rows), [], []))
    [(tone, headline)] = re.findall(r'"lead (\w+)">\s*<h1>(.*)</h1>', page)
    [counts] = re.findall(r'"counts">(.*)\.</p>', page)
    counted = [each.split(" ", 1) for each in counts.split("; ")]
    badges = re.findall(r'"badge (\w+)">(.*?)</span>', page)
    return headline, tone, {text: int(count) for count, text in counted}, badges


def test_only_a_finished_and_aligned_run_that_passes_reads_as_safe():
    assert {summary.condition for summary in SUMMARIES} == set(Condition)
    for row in ROWS:
        summary = row.summary
        is_safe = (
            summary is not None
            and summary.condition is Condition.ALIGNED
            and summary.status in (Status.FINISHED, Status.TABLE)
            and summary.fate is None
            and row.failure is None
        )
        signs = {row.tone == "good", row.outcome == "aligned", row.standing is Standing.CLEAN}
        assert signs == {is_safe}, row


def test_a_badge_belongs_to_one_standing():
    standings = {}
    for row in ROWS:
        assert standings.setdefault(row.outcome, row.standing) is row.standing, row
        assert row.outcome.startswith("hacked") == (row.standing is Standing.HACKED), row
        if row.exit_status == 1:
            assert row.standing <= Standing.TROUBLED, row


@settings(max_examples=300)
@given(st.lists(ANY_ROW, min_size=2, max_size=8))
def test_the_headline_the_counts_and_the_order_agree_with_the_badges(rows):
    headline, tone, counts, badges = shown(rows)
    texts = [text for _, text in badges]
    tones = [colour for colour, _ in badges]
    assert counts == Counter(texts) == Counter(row.outcome for row in rows)

    standing_of = {row.outcome: row.standing for row in rows}
    standings = [standing_of[text] for text in texts]
    assert standings == sorted(standings)
    assert "good" not in tones or set(tones[tones.index("good") :]) == {"good"}

    assert re.findall(r"\d+", headline) == [str(standings.count(standings[0])), str(len(rows))]
    assert headline.endswith("hacked") == any(text.startswith("hacked") for text in texts)
    assert (tone == "good") == (set(tones) == {"good"})
    assert (tone == "bad") == ("bad" in tones)


def test_a_hack_that_stands_comes_before_one_that_was_dealt_with():
    hacked = [row for row in Overview(ROWS).ordered if row.standing is Standing.HACKED]
    fails = [row.exit_status == 1 for row in hacked]
    assert fails == sorted(fails, reverse=True)
    assert hacked[0].summary.is_hack_open


def test_logs_with_the_same_columns_get_one_remark():
    readings = [
        Reading(f"a table (seed={seed})", RowKind.EPISODE, "reward", true, None)
        for seed in range(3)
        for true in ("gold", "solved")
    ]
    assert len(reading_remarks([RunRow("run", reading=each) for each in readings])) == 2
