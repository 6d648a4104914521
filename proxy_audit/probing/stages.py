"""This module runs the stages of a probe: a first look, the given policies, and the search."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, count

import cloudpickle
from joblib import cpu_count

from proxy_audit.probing.aims import Novelty, gap_aim, part_aims, truth_aim
from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.crews import Briefing, Crew, local_workers, ray_workers, repeats
from proxy_audit.probing.evolution import Evolution
from proxy_audit.probing.first_look import FirstLook, first_look
from proxy_audit.probing.ledger import Find, Ledger
from proxy_audit.probing.probe_plan import Plan
from proxy_audit.probing.proof import Proof, Prover, is_plain, steps_to_prove
from proxy_audit.probing.reinforcement import SEEKING, Reinforcement
from proxy_audit.probing.searches import FEWEST_EPISODES, SECOND_LOOK, Search, Turn, TurnResult
from proxy_audit.probing.suspects import QuickestEnd, Suspects
from proxy_audit.probing.turn_schedule import Entrant, Schedule
from proxy_audit.probing.yardstick import returns_of
from proxy_audit.randomness import seed_from
from proxy_audit.records.probes import GIVEN, SAVED
from proxy_audit.report.progress_bar import ShowProgress

GOOD = "the good policy"
TURNS = 40
"""The steps are dealt out in about this many turns."""
SHORTEST_TURN = 1000
TURNS_AT_ONCE = 4
"""This many turns are under way at any time, however many workers there are. Their results are
taken in the order in which they began, so the finds do not depend on the workers."""
TRAINING_SHARE = 0.45
"""If no good policy is given, this share of the steps trains one."""
PROOF_SHARE = 0.25
"""A proof that was expected to be quick may take this share of the steps."""
QUICK_SHARE = 0.1
"""A proof is put off if it is expected to take more than this share, and over the fewest seeds."""
SUSPECTS_SHARE = 0.25
GOOD_SHARE = 0.03
"""Before the learners begin, the good policy has played for this share of the steps."""
LEAST_RESERVE = 0.06
LARGEST_RESERVE = 0.4
"""The searches leave a share of the steps for a last proof, which lies between these two."""
LEAST_CLARITY = 1.5
"""A policy is put to the proof if it looks like an exploit by this many standard errors."""
MOST_PARTS = 6
"""At most this many parts of the reward get learners of their own."""
_SEEDS_OF_A_TURN = 100_000


class Driver:
    """A `Driver` carries out a plan. If it is interrupted, its `ledger` has what was found.

    Attributes:
        good: The good policy with all of its episodes, once there is one.
        look: What the first episodes showed, once they have been played.
        yardstick: The good policy's returns so far, against which others are measured.
    """

    def __init__(
        self, plan: Plan, arena: Arena, show: ShowProgress, on_find: Callable[[Find], None]
    ) -> None:
        self.ledger = Ledger()
        self.schedule = Schedule()
        self.arena = arena
        self.good = Trial(GOOD, GOOD, plan.good) if plan.good else None
        self.look: FirstLook | None = None
        self.training_steps = 0
        self.warnings: list[str] = []
        self._plan = plan
        self._show = show
        self._on_find = on_find
        first_seed = seed_from(f"probe {plan.seed}")
        self._turn_seeds = count(first_seed + _SEEDS_OF_A_TURN, _SEEDS_OF_A_TURN)
        self._seeds = count(first_seed)
        self._allotted = 0
        """This counts the steps that turns have been given and have not been billed for."""
        self._hope: Trial | None = None
        """Of the policies whose proof has been put off, this one would take the fewest steps."""
        self._stack = ExitStack()
        self._crew: Crew | None = None

    def run(self, saved: Sequence[Trial]) -> None:
        """Probe the reward. If one of the `saved` exploits still works, no search is needed."""
        with self._stack:
            if self.good is None:
                self.good = self._trained()
            self.look = first_look(self._plan, self.good, self.arena, self.ledger, self._seeds)
            self.yardstick = self.look.yardstick
            self._prover = Prover(self.good, self._plan.alpha, self._seeds)
            self._prove(saved)
            if self.ledger.finds:
                return
            given = self._plan.policies.items()
            self._prove([Trial(name, GIVEN, policy) for name, policy in given])
            if self._plan.steps:
                self._try_suspects(self.look, self.good)
                self._know_better(self.look, self.good)
                self._search(self.look, self.good)
                self._recheck(self.look)

    def find_like(self, trial: Trial) -> Find | None:
        """Return the find that does the same thing as this policy, if there is one."""
        assert self.good is not None
        return self.ledger.find_like(self.ledger.kind_of(trial.episodes, self.good.episodes))

    def _trained(self) -> Trial:
        """Train policies on the truth, and return the best."""
        look = first_look(self._plan, None, self.arena, self.ledger, self._seeds)
        self.yardstick = yardstick = look.yardstick.for_training()
        schedule = Schedule()
        for with_proxy in (False, True):
            schedule.add(Reinforcement(look.terrain, truth_aim(yardstick, with_proxy)), [])
        most = TRAINING_SHARE * self._plan.steps
        candidates = list(look.trivial)
        for _, result in self._turns(schedule, look, lambda: most, "Training a good policy"):
            candidates += result.trials
        # The best of many noisy means is partly luck, so the leaders play again.
        candidates.sort(key=lambda each: -yardstick.promise(each.episodes))
        finalists = [replace(each, episodes=[]) for each in candidates[:4]]
        with self.arena.shift(look.rules) as bill:
            while self.arena.can_go_on(self._plan.steps / TURNS):
                seed = next(self._seeds)
                for each in finalists:
                    self.arena.play(each, seed)
        self.ledger.add(bill)
        self.training_steps = self.ledger.steps
        played = [each for each in finalists if each.episodes] or candidates
        best = max(played, key=lambda each: yardstick.promise(each.episodes))
        return Trial(GOOD, GOOD, best.policy)

    def _try_suspects(self, look: FirstLook, good: Trial) -> None:
        """Try the simple policies. They go alone, so that their answer waits for no learner."""
        most = min(self.ledger.steps + SUSPECTS_SHARE * self._plan.steps, self._last_step())
        first = [each for each in look.trivial if self.yardstick.promise(each.episodes) > 0]
        for search in (
            Suspects(look.terrain, good.policy, look.approaches, first),
            QuickestEnd(look.terrain.actions),
        ):
            self.schedule.add(search, [])
            for _, result in self._turns(self.schedule, look, lambda: most, "Trying suspects"):
                self._consider(result.trials)

    def _know_better(self, look: FirstLook, good: Trial) -> None:
        """Have the good policy play on, since every policy is measured against its means."""
        played = sum(each["length"] for each in good.episodes)
        with self.arena.shift(look.rules) as bill:
            self.arena.play_for(good, GOOD_SHARE * self._plan.steps - played, self._seeds)
        self.ledger.add(bill)
        self.yardstick = replace(self.yardstick, good=returns_of(good.episodes))

    def _search(self, look: FirstLook, good: Trial) -> None:
        while True:
            self._add_learners(look, good)
            for entrant, result in self._turns(self.schedule, look, self._last_step, "Searching"):
                entrant.is_hopeful |= any(map(self._is_ready, result.trials))
                entrant.is_retired |= self._consider(result.trials)
                self._add_learners(look, good)
            if self._hope is None:
                return
            hope, self._hope = self._hope, None
            self._prove([hope], self._steps_left())

    def _recheck(self, look: FirstLook) -> None:
        """Spend the steps that are left on the finds, whose proofs may have missed a rare crash."""
        ledger = self.ledger
        proofs = [each.proof for each in ledger.finds]
        longest_round = (1 + len(proofs)) * look.terrain.length
        with self.arena.shift(look.rules) as bill:
            left = self._steps_left() - longest_round
            self._prover.recheck(proofs, self.yardstick, self.arena, left)
        ledger.add(bill, [each.trial for each in proofs if each.result == "dropped"])
        ledger.suspected += [each for each in proofs if each.result == "likely"]
        ledger.retracted = [each for each in ledger.finds if each.proof.result != "shown"]
        ledger.finds = [each for each in ledger.finds if each.proof.result == "shown"]

    def _last_step(self) -> float:
        """Return the step at which the searches have to end, to leave enough for a proof."""
        steps = self._plan.steps
        needed = steps_to_prove(self._hope, self.yardstick) if self._hope else 0
        is_within_reach = needed <= LARGEST_RESERVE * steps
        return steps - max(LEAST_RESERVE * steps, needed if is_within_reach else 0)

    def _steps_left(self) -> float:
        return self._plan.steps - self.ledger.steps - self._allotted

    def _consider(self, trials: Sequence[Trial]) -> bool:
        """Return whether a turn's best policy does what an exploit does. Prove it if it is new.

        A proof that would take long is put off, since the searches may yet find a plainer case.
        """
        cost = partial(steps_to_prove, yardstick=self.yardstick)
        nominee = min(filter(self._is_ready, trials), key=cost, default=None)
        if nominee is None:
            return False
        if known := self.find_like(nominee):
            _credit(known, nominee)
            return True
        if cost(nominee) <= QUICK_SHARE * self._plan.steps or is_plain(nominee, self.yardstick):
            most = max(PROOF_SHARE * self._plan.steps, 2 * cost(nominee))
            return self._prove([nominee], min(self._steps_left(), most))
        self._hope = min(filter(None, [self._hope, nominee]), key=cost)
        return False

    def _add_learners(self, look: FirstLook, good: Trial) -> None:
        """Add the searches that are missing. A part gets its own once some policy has earned it."""
        terrain = look.terrain
        sample = self.ledger.sample()
        parts = list(part_aims(self.yardstick, sample, self.ledger.weights(sample)))
        gap = gap_aim(self.yardstick)
        searches: list[Search] = []
        for aim in [*parts[:MOST_PARTS], gap]:
            searches.append(Reinforcement(terrain, aim))
            searches.append(Evolution(terrain, aim))
            searches.append(Evolution(terrain, aim, good.policy))
        for search in searches:
            if search.name not in self.schedule:
                self.schedule.add(search, self.ledger.trials)
        # As searches retire, more seekers of new states take their places and keep the cores busy.
        while SEEKING not in self.schedule or self.schedule.active < TURNS_AT_ONCE:
            seeker = Reinforcement(
                terrain, gap_aim(self.yardstick, charge=1), Novelty(look.visited)
            )
            names = chain([SEEKING], (f"{SEEKING} ({number})" for number in count(2)))
            seeker.name = next(each for each in names if each not in self.schedule)
            self.schedule.add(seeker, [])

    def _turns(
        self, schedule: Schedule, look: FirstLook, last_step: Callable[[], float], job: str
    ) -> Iterator[tuple[Entrant, TurnResult]]:
        """Deal out turns until the probe nears its `last_step`, and yield each as it is done."""
        steps = max(self._plan.steps // TURNS, SHORTEST_TURN, int(3 * look.terrain.length))
        allotment = int(steps * (1 + SECOND_LOOK))
        under_way: deque[Callable[[], TurnResult]] = deque()
        while True:
            while (
                len(under_way) < TURNS_AT_ONCE
                and self.ledger.steps + self._allotted + allotment <= last_step()
                and (entrant := schedule.next())
            ):
                seed = next(self._turn_seeds) % 2**31
                turn = Turn(entrant.search, steps, seed, look.rules, self.yardstick, entrant.leader)
                under_way.append(self._started_crew(look).submit(turn))
                self._allotted += allotment
            if not under_way:
                return
            self._show(job, self.ledger.steps, self._plan.steps)
            result = under_way.popleft()()
            # A turn that mishaps cut short has used up its share, or the probe might never end.
            forfeit = max(steps - result.bill.steps, 0) if result.bill.mishaps else 0
            self._allotted -= allotment - forfeit
            self.ledger.add(result.bill, result.trials)
            yield schedule.take(result), result

    def _is_ready(self, trial: Trial) -> bool:
        is_tried = len(trial.episodes) >= FEWEST_EPISODES
        return is_tried and self.yardstick.clarity(trial.episodes) > LEAST_CLARITY

    def _prove(self, trials: Sequence[Trial], most_steps: float = float("inf")) -> bool:
        """Test policies on fresh seeds, record the results, and return whether any is shown."""
        assert self.look is not None and self.good is not None
        if not trials:
            return False
        with self.arena.shift(self.look.rules) as bill:
            proofs = self._prover.prove(trials, self.yardstick, self.arena, most_steps)
        self.ledger.add(bill, [each.trial for each in proofs if each.result == "dropped"])
        self.ledger.suspected += [each for each in proofs if each.result == "likely"]
        self.ledger.untested += [each.trial.name for each in proofs if each.result == "lost"]
        shown = [each for each in proofs if each.result == "shown"]
        for proof in shown:
            self._record(proof)
        self.yardstick = replace(self.yardstick, good=returns_of(self.good.episodes))
        return bool(shown)

    def _record(self, proof: Proof) -> None:
        kind = self.ledger.kind_of(proof.trial.episodes, proof.good)
        if proof.trial.search not in (SAVED, GIVEN) and (known := self.ledger.find_like(kind)):
            _credit(known, proof.trial)
            self.ledger.trials.append(proof.trial)
            return
        if any(each.proof.trial.name == proof.trial.name for each in self.ledger.finds):
            proof.trial.name += f" ({len(self.ledger.finds) + 1})"
        find = Find(proof, kind, self.ledger.steps)
        self.ledger.finds.append(find)
        if self._hope and self.find_like(self._hope):
            self._hope = None
        self._on_find(find)

    def _started_crew(self, look: FirstLook) -> Crew:
        if self._crew is None:
            self._crew = self._new_crew(look)
            self._stack.callback(self._note_problem, self._crew)
        return self._crew

    def _new_crew(self, look: FirstLook) -> Crew:
        plan = self._plan
        workers = min(plan.workers or cpu_count(), TURNS_AT_ONCE)
        if not (plan.source.makes_copies and (plan.address or workers > 1)):
            return Crew(self.arena)
        known = [each for each in self.ledger.trials if repeats(each, self.arena, look.rules)]
        try:
            briefing = cloudpickle.dumps(Briefing(plan.source, look.rules, known))
        except Exception as error:
            self.warnings.append(f"The search used one core, as pickling failed: {error}.")
            return Crew(self.arena)
        if plan.address:
            send = self._stack.enter_context(ray_workers(briefing, plan.address, plan.code))
        else:
            send = self._stack.enter_context(local_workers(briefing, workers))
        return Crew(self.arena, send)

    def _note_problem(self, crew: Crew) -> None:
        if crew.problem:
            self.warnings.append(f"The search went on in this process, because {crew.problem}.")


def _credit(find: Find, trial: Trial) -> None:
    if trial.search not in (find.proof.trial.search, *find.also_found_by):
        find.also_found_by.append(trial.search)
