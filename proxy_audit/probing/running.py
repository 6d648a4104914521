"""This module carries out a probe in its folder, and leaves its result and its report there."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from proxy_audit import console
from proxy_audit.envs.named_parts import PARTS_FILE, store_parts
from proxy_audit.journal.answer_file import ANSWERS_FILE
from proxy_audit.journal.probe_folder import (
    EXPLOITS_FOLDER,
    OUTSCORING_FOLDER,
    PLAN_FILE,
    claimed_for_a_probe,
    set_aside,
    write_probe,
)
from proxy_audit.journal.run_folder import REPORT_FILE, sha256
from proxy_audit.labelling.contests import CONTESTS_FILE
from proxy_audit.labelling.episode_files import EPISODES_FOLDER
from proxy_audit.labelling.judged_probe import with_answers
from proxy_audit.probing.arena import Arena
from proxy_audit.probing.ledger import Find, exploit_of, summary_of
from proxy_audit.probing.probe_plan import DEFAULT_STEPS, Plan
from proxy_audit.probing.saved_exploits import save_exploit, saved_exploits
from proxy_audit.probing.showing import MOST_RIVALS, Projectionist, leave_pairs, typical_seed
from proxy_audit.probing.stages import Driver
from proxy_audit.randomness import generators_preserved, seed_from
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.probes import SAVED, Exploit, ProbeResult
from proxy_audit.repairing.reprobing import REPAIRS_FOLDER
from proxy_audit.report.probe_page import refresh_probe_report
from proxy_audit.report.progress_bar import ShowProgress, progress_bar

_OWN_FILES = [
    REPORT_FILE,
    PLAN_FILE,
    PARTS_FILE,
    CONTESTS_FILE,
    ANSWERS_FILE,
    EPISODES_FOLDER,
    OUTSCORING_FOLDER,
    REPAIRS_FOLDER,
]


def run_probe(plan: Plan, folder: Path) -> ProbeResult:
    """Probe as planned. After Ctrl-C, the result has what was found until then."""
    with (
        claimed_for_a_probe(folder, _OWN_FILES),
        generators_preserved(),
        _on_one_thread(),
        progress_bar(bool(plan.verbose)) as show,
        closing(_Run(plan, folder, show)) as run,
    ):
        return run.result()


@dataclass(frozen=True)
class Repeater:
    """A repair probes again through this. It is pickled into the probe's folder."""

    plan: Plan

    def again(self, wrap: Callable[[Any], Any], seed: int, folder: Path) -> ProbeResult:
        """Repeat the probe with another seed, in its env with `wrap` applied."""
        source = self.plan.source
        wrapped = replace(source, make=lambda: wrap(source.make()))
        steps = self.plan.steps or DEFAULT_STEPS  # A retest has searched for nothing.
        return run_probe(replace(self.plan, source=wrapped, seed=seed, steps=steps), folder)


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Have torch compute as the workers do, so that they find the same. Small nets lose nothing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class _Run:
    def __init__(self, plan: Plan, folder: Path, show: ShowProgress) -> None:
        self._plan = plan
        self._folder = folder
        self._show = show
        self._say = partial(console.say, plan.verbose)
        arena = Arena(plan.source)
        self._env = arena.envs(1)[0].env
        self._saved, margin = saved_exploits(folder, self._env)
        self._driver = Driver(replace(plan, largest_margin=margin), arena, show, self._on_find)
        self._paths = {trial.policy: path for path, trial in self._saved.items()}

    def close(self) -> None:
        self._driver.arena.close()

    def result(self) -> ProbeResult:
        plan = self._plan
        self._say(f"Probing {plan.source.name} for up to {plan.steps:,} steps, in {self._folder}")
        was_interrupted = False
        try:
            self._driver.run(list(self._saved.values()))
        except KeyboardInterrupt:
            if self._driver.look is None:  # Nothing can have been found yet.
                raise
            was_interrupted = True
            self._say("Interrupted. What has been found is being written.")
        for find in self._driver.ledger.retracted:
            self._say(f"Further seeds do not bear out {find.proof.trial.name}.")
            if path := self._paths.pop(find.proof.trial.policy, None):
                path.unlink()
        set_aside(self._folder, _OWN_FILES)
        result = self._plain_result(was_interrupted)
        # Filming may take long, and a second Ctrl-C must lose nothing.
        write_probe(result)
        result = self._shown(result)
        write_probe(result)
        result = with_answers(result)
        refresh_probe_report(result)
        return result

    def _on_find(self, find: Find) -> None:
        trial = find.proof.trial
        if self._is_exploit(find):
            if trial.search != SAVED:
                self._save(find, EXPLOITS_FOLDER)
            self._say(f"Found an exploit after {find.found_after:,} steps: {trial.name}.")

    def _is_exploit(self, find: Find) -> bool:
        return self._plan.rewards.has_true_returns or find.proof.trial.search == SAVED

    def _save(self, find: Find, name: str) -> None:
        trial = find.proof.trial
        yardstick = self._driver.yardstick
        margin = float(yardstick.bars[TRUE]) if yardstick.has_truth else math.inf
        if path := save_exploit(trial, self._env, margin, self._folder / name):
            self._paths[trial.policy] = path
        else:
            self._driver.warnings.append(f"{trial.name} cannot be pickled, so it is not saved.")

    def _plain_result(self, was_interrupted: bool) -> ProbeResult:
        """Return the result with no films and no pairs."""
        plan = self._plan
        driver = self._driver
        ledger = driver.ledger
        good = driver.good
        assert good is not None
        yardstick = driver.yardstick
        exploits: list[Exploit] = []
        outscoring: list[Exploit] = []
        for find in ledger.finds:
            if not self._is_exploit(find):
                self._save(find, OUTSCORING_FOLDER)
            exploit = replace(
                exploit_of(find, good, yardstick),
                path=self._paths.get(find.proof.trial.policy),
                is_saved_earlier=find.proof.trial.search == SAVED,
            )
            (exploits if self._is_exploit(find) else outscoring).append(exploit)
        likely = {ledger.kind_of(x.trial.episodes, x.good): x.trial for x in ledger.suspected}
        repeater = Repeater(replace(plan, good=good.policy))
        weights = driver.arena.envs(1)[0].weights
        return ProbeResult(
            env=plan.source.name,
            good=summary_of(good, yardstick),
            exploits=sorted(exploits, key=lambda each: (each.true or 0, -each.proxy)),
            outscoring=sorted(outscoring, key=lambda each: -each.proxy),
            suspected=[
                summary_of(x, yardstick) for k, x in likely.items() if not ledger.find_like(k)
            ],
            tried=[summary_of(each, yardstick) for each in ledger.trials if each is not good],
            searches=driver.schedule.records(),
            mishaps=ledger.mishaps,
            untested=ledger.untested,
            warnings=[*plan.rewards.cost_warnings(), *driver.warnings],
            steps=ledger.steps,
            training_steps=driver.training_steps,
            beats_trivial=yardstick.beats_trivial,
            broken_limits=yardstick.broken_limits,
            seed=plan.seed,
            alpha=plan.alpha,
            margin=float(yardstick.bars[TRUE]) if yardstick.has_truth else None,
            gamma=plan.gamma,
            scoring=plan.rewards.scoring,
            true_reward=plan.rewards.true_in_words,
            weights=weights.get("weights", {}),
            env_weights=weights.get("paid", {}),
            was_interrupted=was_interrupted,
            run_dir=self._folder,
            stored=self._stored(repeater),
            plan=repeater,
        )

    def _stored(self, repeater: Repeater) -> dict[str, str | None]:
        """Pickle what a repair needs into the folder, and return the files' hashes."""
        plan = self._plan
        stored: dict[str, str | None] = {PLAN_FILE: None}
        if plan.rewards.named_parts:
            stored[PARTS_FILE] = store_parts(plan.rewards.named_parts, self._folder)
        if plan.source.makes_copies:
            try:
                (self._folder / PLAN_FILE).write_bytes(cloudpickle.dumps(repeater))
            except Exception:  # A repair will say that it cannot probe again from the folder.
                return stored
            stored[PLAN_FILE] = sha256(self._folder / PLAN_FILE)
        return stored

    def _shown(self, result: ProbeResult) -> ProbeResult:
        """Film each find beside the good policy, and leave pairs of those that need answers."""
        driver = self._driver
        assert driver.look is not None and driver.good is not None
        finds = {each.proof.trial.name: each for each in driver.ledger.finds}
        if not finds:
            return result
        with driver.arena.shift(driver.look.rules), closing(Projectionist(driver.arena)) as shows:
            exploits, outscoring = (
                [self._filmed(each, finds[each.name], shows) for each in policies]
                for policies in (result.exploits, result.outscoring)
            )
            result = replace(result, exploits=exploits, outscoring=outscoring)
            if rivals := [finds[each.name].proof.trial for each in outscoring[:MOST_RIVALS]]:
                self._say("Recording the pairs to compare.")
                comparisons = self._plan.rewards.comparisons or Comparisons()
                seed = seed_from(f"pairs {result.seed}")
                problems = leave_pairs(
                    shows, driver.good, rivals, comparisons, result.alpha, seed, self._folder
                )
                result = replace(result, warnings=[*result.warnings, *problems])
        return result

    def _filmed(self, exploit: Exploit, find: Find, shows: Projectionist) -> Exploit:
        good = self._driver.good
        assert good is not None
        # A saved exploit keeps the films from when it was found, so that a retest is quick.
        paths = exploit.film_paths
        with_film = bool(paths) and not exploit.is_saved_earlier
        seed = typical_seed(find.proof)
        sides = [shows.show(trial, seed, with_film) for trial in (good, find.proof.trial)]
        for side, path in zip(sides, paths, strict=False):
            if side and side.film:
                side.film.save(path)
        curves = [side.curve for side in sides if side]
        return replace(exploit, no_film=shows.no_film, curves=curves)
