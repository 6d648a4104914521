"""Write reference.md and flags.md from the docstrings and the commands' help.

The two pages are kept in the repository, so that they can be read without building the site.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import griffe

from proxy_audit.cli import main

DOCS = Path(__file__).parent
SECTIONS = {
    "Auditing a run": """
        AuditCallback audit_trainer AuditedVectorEnv Auditor replay check load
    """,
    "Results": """
        journal.state.AuditResults Finding Verdict records.doubts.Doubt records.doubts.Lack
        records.changes.Change records.preferences.Compared records.preferences.Preference
        records.advice.Advice records.policies.Hackability records.policies.ScoredSnapshot
        records.policies.PreferredSnapshot records.policies.Snapshot AuditError AuditWarning
    """,
    "Probing a reward": """
        probe load_probe records.probes.ProbeResult records.probes.TriedPolicy
        records.probes.Exploit records.probes.Mishap
    """,
    "Comparing rewards": """
        compare comparing.comparison.Comparison comparing.standings.Standing
        comparing.standings.Cost comparing.reasons.Reason comparing.reasons.Caveat
        comparing.reasons.Flaw
    """,
    "The true reward": """
        RecordTrueReward AtEnd Step Labels Comparisons RecordedEpisode ConSat AtLeast AtMost
        LexMax MaxMin MaxSat Utility
    """,
    "Stopping rules": """
        PatientOverseer Overseer Values
    """,
    "The learned overseer": """
        fit_overseer LearnedOverseer
    """,
    "Repair and promotion": """
        repair repairing.repair.Repair ReweightReward switch_reward learn_with_redeployment
        adapters.sb3.redeployment.Redeployment evaluate gate check_champion
        gating.decision.GateDecision gating.decision.RequirementResult
        gating.decision.RequirementChange
    """,
    "Exact analysis": """
        compare_returns snapshot_values exact.FiniteMDP exact.from_gymnasium exact.load
        exact.examples exact.compare exact.NearOptimal exact.NearDeterministic exact.worst_hack
        exact.largest_weight exact.orderings exact.simplification exact.unhackable_proxy
        exact.diagram exact.express exact.WeightedSum exact.expected_utility exact.express_modal
    """,
    "An agent that learns to shut down": """
        nelson.train nelson.Recipe nelson.Measurement nelson.Levers nelson.CleaningRobot
        nelson.AdvisedShutdown nelson.measure_agent
    """,
}
"""Each section of the reference lists its names, as they follow `proxy_audit.`."""
_WRITTEN = "<!-- `./run docs` writes this page. Edit the docstrings and the help instead. -->"
_RESULTS = ("Finding", "Step", "RecordedEpisode", "Measurement")
_WIDTH = 100


def reference() -> str:
    package = griffe.load("proxy_audit", search_paths=[DOCS.parent], docstring_parser="google")
    blocks = [
        "# Python reference",
        _WRITTEN,
        "Import these names from `proxy_audit`, `proxy_audit.exact` or `proxy_audit.nelson`. A "
        "class that is not there is a result, which you only read. `help()` gives the same text.",
    ]
    for title, names in SECTIONS.items():
        blocks.append(f"## {title}")
        for name in names.split():
            blocks += _described(package[name], name.rpartition(".")[2])
    return "\n\n".join(blocks) + "\n"


def flags() -> str:
    blocks = ["# Flags", _WRITTEN, "[Commands](commands.md) has the exit statuses."]
    parent = click.Context(
        main, None, "proxy-audit", terminal_width=_WIDTH, **main.context_settings
    )
    for name, command in main.commands.items():
        context = click.Context(command, parent, name)
        blocks += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(blocks) + "\n"


def _described(thing: Any, name: str) -> Iterator[str]:
    yield f"### {name}"
    if thing.is_function or (thing.is_class and _is_made_by_users(thing)):
        yield f"```py\n{_signature(thing, name)}\n```"
    listed = set()
    for section in thing.docstring.parse(warnings=False) if thing.docstring else ():
        if isinstance(section.value, str):
            yield section.value
            continue
        if section.kind.value in ("returns", "yields"):
            text = " ".join(each.description for each in section.value)
            yield f"{section.kind.value.capitalize()}: {_one_line(text)}"
            continue
        entries = {getattr(x, "name", None) or str(x.annotation): x for x in section.value}
        listed |= entries.keys()
        yield f"{section.kind.value.capitalize()}:"
        yield "\n".join(f"- `{key}`: {_one_line(x.description)}" for key, x in entries.items())
    members = [] if thing.is_function else [_member(x) for x in thing.members.values()]
    if lines := [line for key, line in filter(None, members) if key not in listed]:
        yield "It has:"
        yield "\n".join(lines)


def _is_made_by_users(thing: Any) -> bool:
    return thing.is_alias and "__init__" in thing.members and thing.name not in _RESULTS


def _member(member: Any) -> tuple[str, str] | None:
    """Return a public member's name and its line in the list, or None for any other member."""
    if member.is_private or member.is_special or member.is_imported:
        return None
    is_field = (member.is_attribute and "class-attribute" in member.labels) or member.annotation
    if not (member.docstring or is_field):
        return None
    title = _signature(member, member.name) if member.is_function else member.name
    text = f": {_one_line(member.docstring.value)}" if member.docstring else ""
    return member.name, f"- `{_one_line(title)}`{text}"


def _signature(thing: Any, name: str) -> str:
    words = []
    for parameter in thing.parameters:
        kind = parameter.kind.name
        if kind == "keyword_only" and not any(each.startswith("*") for each in words):
            words.append("*")
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind, "")
        default = "" if stars or parameter.default is None else f"={_value(parameter.default)}"
        if parameter.name not in ("self", "cls"):
            words.append(f"{stars}{parameter.name}{default}")
    lines = [f"{name}("]
    for word in words:
        if len(lines[-1]) + len(word) > _WIDTH - 2:
            lines.append("    ")
        lines[-1] += f"{word}, "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + ")"


def _value(default: Any) -> str:
    """Return a default as text, with the value of a constant in place of its name."""
    if isinstance(default, griffe.ExprName) and default.name.isupper():
        return str(default.resolved.value)
    return str(default)


def _one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), encoding="utf-8")
    (DOCS / "flags.md").write_text(flags(), encoding="utf-8")
