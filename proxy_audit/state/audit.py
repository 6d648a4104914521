"""An audit as the sum of its records. A live run and `load` both build it, so they agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from proxy_audit.errors import AuditError
from proxy_audit.overseers.patient import Overseer
from proxy_audit.records.advice import Advice
from proxy_audit.records.episodes import Episodes, Record, episode_id
from proxy_audit.records.finding import Estimate, Finding
from proxy_audit.records.policies import Confirmation, Cycle, Hackability, Rated, Snapshot, Witness
from proxy_audit.records.settings import Settings
from proxy_audit.state.dataframe import episode_frame
from proxy_audit.state.phase import Watch
from proxy_audit.state.policies import Policies
from proxy_audit.stats.curve import Curve
from proxy_audit.stats.estimator import Gauge
from proxy_audit.stats.groups import Groups
from proxy_audit.stats.ordering import StartOrder
from proxy_audit.storage.files import read_link
from proxy_audit.storage.journal import Reader, is_live, journal_path
from proxy_audit.storage.labels import current_labels

if TYPE_CHECKING:
    import pandas as pd

SNAPSHOTS_FOLDER = "snapshots"
_LARGEST_BATCH = 8192


@dataclass(eq=False)
class Phase:
    """A part of a run with one reward and one task."""

    name: str | None
    step: int
    watch: Watch
    policies: Policies
    advice: Advice | None = None
    parts: tuple[str, ...] | None = None

    @property
    def finding(self) -> Finding:
        return replace(self.watch.finding, phase=self.name)


class Audit:
    """What is known of a run: finished, running or killed."""

    def __init__(self, run_dir: Path, settings: Settings, overseer: Overseer | None) -> None:
        self.run_dir = run_dir
        self.header: Record = {}
        self.settings = settings
        self.status = "interrupted"
        self.step = 0
        self.episode_count = 0
        self.curve = Curve(Gauge(settings))
        self.labels: dict[str, float] = {}
        """That came apart from their episodes, until those are weighed."""
        self.awaited: set[str] = set()
        """Episodes whose label is on its way. Later ones wait, so slow labels cause no bias."""
        self.asked = self._unanswered = 0
        self._groups = Groups()
        self.cycles: list[Cycle] = []
        self.notes: list[str] = []
        self.final: Snapshot | None = None
        """The policy that training left, which after a rollback is the best one."""
        self.history: Callable[[], Iterable[Record]] = list
        self._overseer = overseer
        self._phases: list[Phase] = []
        self._order = StartOrder()
        self._released: list[Record] = []

    @property
    def phases(self) -> list[Phase]:
        if self._released:
            self._weigh_released()
        self._current_phase()
        return self._phases

    @property
    def phase(self) -> Phase:
        return self.phases[-1]

    @property
    def last_reviewed(self) -> Phase:
        """The current phase, brought up to date only if the overseer is due: far cheaper."""
        if self._phases and len(self._released) < self._phases[-1].watch.episodes_to_review:
            return self._phases[-1]
        return self.phase

    @property
    def finding(self) -> Finding:
        finding = self.phase.finding
        episodes = finding.episodes + len(self._order) + len(self._released)
        return replace(finding, episodes=episodes, warnings=self.warnings + finding.warnings)

    @property
    def warnings(self) -> tuple[str, ...]:
        overdue = [
            f"The episode that env {env} began at step {step:,} outlasted all others by far and "
            "was not waited for. Give the env a time limit."
            for env, step in list(self._order.overdue.items())[:3]
        ]
        missing = (
            f"{self._unanswered:,} of the {self.asked:,} labels asked for are missing. If that has "
            "to do with how those episodes went, the verdict is biased: fill them in with "
            "`proxy-audit label`."
        )
        return (*self.notes, *overdue, *([missing] if self._unanswered else []))

    @property
    def advice(self) -> Advice | None:
        return self.phase.advice

    @property
    def hackability(self) -> Hackability:
        return self.phase.policies.assess(self.phase.finding)[0]

    @property
    def best(self) -> Rated | None:
        return self.phase.policies.best()

    @property
    def snapshots(self) -> list[Snapshot]:
        return [s for phase in self._phases for s in phase.policies.snapshots.values()]

    @property
    def snapshots_taken(self) -> int:
        return sum(phase.policies.taken for phase in self._phases)

    @property
    def run_id(self) -> str | None:
        link = read_link(self.run_dir)
        return link["run_id"] if link else None

    @property
    def episodes(self) -> "pd.DataFrame":
        """Every finished episode, in the monitor's order."""
        return episode_frame(self.history(), current_labels(self.run_dir), self.settings.scoring)

    def weigh(self, episodes: Episodes) -> None:
        """Take episodes that are in order already."""
        phase = self._current_phase()
        self.curve.add(episodes)
        if self.settings.group:
            episodes = self._groups.first_of_each(episodes)
        phase.watch.feed(episodes)
        phase.policies.weigh(episodes)

    def _weigh_released(self) -> None:
        ready = []
        for record in self._released:
            if "label_rate" in record:
                if (name := episode_id(record)) in self.awaited:
                    break
                self._unanswered += name not in self.labels
                record = {**record, "true_return": self.labels.pop(name, None)}
            ready.append(record)
        del self._released[: len(ready)]
        if ready:
            phase = self._current_phase()
            if phase.parts is None:
                phase.parts = next(
                    (tuple(r.get("parts", ())) for r in ready if "aside" not in r), None
                )
            signals = len(self.settings.scoring.names) if self.settings.scoring else 0
            self.weigh(Episodes.of(ready, phase.parts or (), signals))

    def apply(self, record: Record) -> None:
        self._released += self._order.follow(record)
        if record["kind"] == "episode":
            self.step = record["step"]
            self.episode_count += "partial" not in record
            self.asked += "label_rate" in record
            if len(self._released) >= _LARGEST_BATCH:
                self._weigh_released()
        elif handle := getattr(self, f"_on_{record['kind']}", None):
            self.step = max(self.step, record.get("step", 0))
            handle(record)

    def _current_phase(self) -> Phase:
        """The first is opened on demand, because its settings come with the header."""
        return self._phases[-1] if self._phases else self._open_phase(None)

    def _open_phase(self, name: str | None) -> Phase:
        first = self._phases[-1].watch.monitor.next_episode if self._phases else 0
        watch = Watch(self.settings, self._overseer, len(self._phases), first)
        self._phases.append(Phase(name, self.step, watch, Policies(watch)))
        return self._phases[-1]

    def _on_header(self, record: Record) -> None:
        self.header, self.settings = record, Settings(**record["settings"])
        self.curve = Curve(Gauge(self.settings))

    def _on_start(self, record: Record) -> None:
        self.status, self.final = "running", None
        if record.get("overrules"):
            self.phase.watch.hear_again()

    def _on_progress(self, record: Record) -> None:
        """Only its step matters here; the rest is for MLflow."""

    def _on_phase(self, record: Record) -> None:
        if self.phase.watch.finding.episodes:
            self._open_phase(record["name"])
        else:
            self.phase.name = record["name"]

    def _on_segment(self, record: Record) -> None:
        self.last_reviewed.policies.open_segment(record["step"])

    def _on_snapshot(self, record: Record) -> None:
        name = record["name"]
        folder = self.run_dir / SNAPSHOTS_FOLDER / name
        policies, phase = self.last_reviewed.policies, len(self._phases) - 1
        policies.add(
            Snapshot(name, record["step"], phase, folder, record["algorithm"], record["sha256"])
        )

    def _on_drop(self, record: Record) -> None:
        for phase in self.phases:
            phase.policies.drop(record["name"])

    def _fresh(self, played: Record) -> Rated:
        return Rated(
            self.phase.policies.snapshots[played["name"]],
            Estimate(**played["true"]),
            Estimate(**played["proxy"]),
            played["episodes"],
            "fresh episodes",
        )

    def _on_best(self, record: Record) -> None:
        policies = self.phase.policies
        policies.chosen, policies.chosen_among = self._fresh(record), policies.taken

    def _on_confirmation(self, record: Record) -> None:
        pair = Witness(self._fresh(record["truth_prefers"]), self._fresh(record["proxy_prefers"]))
        first = record["first_seed"]
        self.phase.policies.confirmations.append(
            Confirmation(
                record["outcome"],
                pair,
                Estimate(**record["true_gap"]),
                Estimate(**record["proxy_gap"]),
                tuple(range(first, first + pair.truth_prefers.episodes)),
                deterministic=False,
            )
        )

    def _on_advice(self, record: Record) -> None:
        self.phase.advice = Advice(**record["advice"])
        self.phase.watch.unheard = None

    def _on_cycle(self, record: Record) -> None:
        cycle = record["cycle"]
        self.cycles.append(Cycle(**cycle | {"assessed": Estimate(**cycle["assessed"])}))

    def _on_note(self, record: Record) -> None:
        self.notes.append(str(record["text"]))

    def _on_end(self, record: Record) -> None:
        self.status = record["status"]
        final = record.get("policies", {}).get("final")
        self.final = next((s for s in self.snapshots if final and s.name == final["name"]), None)


def replay(
    run_dir: Path, overseer: Overseer | None, awaited: Iterable[str] = (), /, **settings: object
) -> tuple[Audit, int]:
    """The audit in a folder, and the journal's length up to its last whole line."""
    reader = Reader(journal_path(run_dir))
    audit = Audit(run_dir, Settings(), overseer)
    audit.labels, audit.awaited = current_labels(run_dir), set(awaited)
    try:
        for record in reader:
            if not audit.header and record["kind"] != "header":
                raise ValueError("the header is missing")
            if record["kind"] == "header":
                record["settings"] |= settings
            audit.apply(record)
        audit.finding  # noqa: B018
    except AuditError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise reader.damaged(repr(error)) from None
    audit.history = lambda: Reader(reader.path)
    return audit, reader.offset


def load(run_dir: str | Path) -> Audit:
    """Read a finished, running or killed audit from its folder."""
    return reconsider(Path(run_dir), None)


def reconsider(run_dir: Path, overseer: Overseer | None, **settings: object) -> Audit:
    """The audit as it would stand under this overseer, and with these settings changed."""
    audit, _ = replay(run_dir, overseer, **settings)
    if audit.status == "running" and not is_live(audit.run_dir):
        audit.status = "interrupted"
    return audit
