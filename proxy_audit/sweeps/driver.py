"""This module runs a sweep, in which each reward is trained on each seed as an MLflow child run.

Runs that an earlier sweep of the same name finished are not trained again.
"""

import hashlib
import json
import sys
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proxy_audit.comparing.choosing import choose
from proxy_audit.comparing.comparison import Comparison
from proxy_audit.comparing.comparison_output import comparison_page
from proxy_audit.comparing.reasons import Caveat, Flaw
from proxy_audit.comparing.run_results import RunResult
from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.figures import counted
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict
from proxy_audit.sweeps.cluster import (
    Credentials,
    cause_of_failure,
    connected,
    fits_a_node,
    require_plain_address,
)
from proxy_audit.sweeps.plan import SweepPlan
from proxy_audit.sweeps.trial import RESULT_TAG, TrialResult, prepare, run_trial
from proxy_audit.tracking.destination import Destination
from proxy_audit.tracking.mlflow_private import end_run
from proxy_audit.tracking.store import TrackingStore

SWEEP_TAG = "proxy_audit.sweep"
KEY_TAG = "proxy_audit.sweep.key"
PARENT_TAG = "mlflow.parentRunId"
NODE_SECONDS = 600.0
"""If no node is large enough for one run, the cluster gets this many seconds to add one."""


class Trial(NamedTuple):
    """A `Trial` names one training run of a sweep, by its reward and its seed."""

    reward: str
    seed: int


@dataclass
class SweepResult:
    """This record collects the results of a sweep as its runs finish."""

    parent_id: str
    """This is the id of the MLflow run that has the sweep's runs as its children."""
    results: dict[Trial, TrialResult] = field(default_factory=dict)
    resumed: int = 0
    """This many runs had been finished by an earlier sweep of the same name."""
    lost: list[str] = field(default_factory=list)
    """This list has a message for each failed attempt at a run, even if a retry then succeeded."""
    comparison: Comparison | None = None
    page: str = ""
    """This is the HTML of the sweep's report."""


Tell = Callable[[SweepResult, str], None]
"""This callback is given a sweep's results so far, and a progress message for the user."""


class Sweep:
    """This class trains the runs of a sweep plan on Ray, and ranks the rewards by the results."""

    def __init__(self, plan: SweepPlan, address: str | None, tracking_uri: str | None) -> None:
        if address:
            require_plain_address(address)
        self._plan = plan
        self._address = address
        self._to = Destination.here(tracking_uri)
        self.trials = [Trial(reward, seed) for seed in plan.seeds for reward in plan.rewards]
        if address and not self._to.store.is_remote:
            raise AuditError(
                f"A cluster's nodes cannot reach {self._to.store}. Pass the address of an MLflow "
                "server that serves artifacts as --tracking-uri."
            )
        self._rehearse()
        self._credentials = Credentials(self._to.store.uri)
        self._to.store.create_if_missing()
        self._client = self._to.store.client()

    def _rehearse(self) -> None:
        """Build each reward's env and model locally, so bad settings fail before Ray starts."""
        if self._plan.code:
            sys.path.insert(0, str(self._plan.code))
        with_one_env = self._plan.model_copy(update={"envs": 1})
        for reward in self._plan.rewards:
            try:
                # Warnings about the batch size would concern this one env, not the plan.
                with generators_preserved(), warnings.catch_warnings(action="ignore"):
                    prepare(with_one_env, reward, 0)
            except Exception as error:
                raise AuditError(f"The settings fail for the reward {reward!r}: {error}") from None

    def run(self, tell: Tell) -> SweepResult:
        """Train the runs that are missing, rank the rewards, and log the report to MLflow.

        `tell` is called with the results so far and a line of text whenever there is progress.
        """
        with self._to.store.clear_errors():
            sweep = self._resume()
        tell(sweep, f"{sweep.resumed} of {len(self.trials)} runs were done already.")
        # Hours of training are at stake from here on, so MLflow may retry for as long as it likes.
        with self._to.store.named_errors():
            if missing := [trial for trial in self.trials if trial not in sweep.results]:
                with connected(self._address, self._plan.code) as ray:
                    self._run_all(ray, missing, sweep, tell)
            self._report(sweep)
        return sweep

    def _search(self, query: str) -> list[Any]:
        """Return all the MLflow runs of the experiment that match the query, from every page."""
        page = self._client.search_runs([self._experiment], query)
        runs = list(page)
        while page.token:
            page = self._client.search_runs([self._experiment], query, page_token=page.token)
            runs += page
        return runs

    def _resume(self) -> SweepResult:
        """Find or create the sweep's parent run in MLflow, and return its finished results."""
        client = self._client
        name = self._plan.name
        self._experiment = self._to.experiment(client)
        tag = hashlib.sha256(name.encode()).hexdigest()
        if found := self._search(f"tags.`{SWEEP_TAG}` = '{tag}'"):
            parent = found[0]
        else:
            parent = client.create_run(self._experiment, tags={SWEEP_TAG: tag}, run_name=name)
        sweep = SweepResult(parent.info.run_id)
        client.update_run(sweep.parent_id, "RUNNING")
        done = {}
        for child in self._search(f"tags.`{PARENT_TAG}` = '{sweep.parent_id}'"):
            result = child.data.tags.get(RESULT_TAG)
            if result:
                done[child.data.tags[KEY_TAG]] = json.loads(result) | {"run_id": child.info.run_id}
            if child.info.status == "RUNNING":
                # The earlier sweep was killed before it could end this run.
                end_run(client, child.info.run_id, "FINISHED" if result else "KILLED")
        for trial in self.trials:
            key = self._plan.key(trial.reward, trial.seed)
            if key in done:
                sweep.results[trial] = done[key]
        sweep.resumed = len(sweep.results)
        return sweep

    def _run_all(self, ray: Any, trials: list[Trial], sweep: SweepResult, tell: Tell) -> None:
        """Train the trials on Ray, retrying those that fail, and add their results to `sweep`."""
        plan = self._plan

        # Ray's own retry would put a second audit into the dead one's MLflow run.
        @ray.remote(num_cpus=plan.cpus, num_gpus=plan.gpus, max_retries=0, max_calls=1)  # type: ignore[untyped-decorator]
        def train(reward: str, seed: int, run_id: str, credentials: Credentials) -> TrialResult:
            credentials.use()
            with TrackingStore.at(None).named_errors():  # Ray logs whatever a task raises.
                return run_trial(plan, reward, seed, run_id)

        self._wait_for_a_node(ray, sweep, tell)
        waiting = deque((trial, 0) for trial in trials)
        running: dict[Any, tuple[Trial, int, str]] = {}
        while waiting or running:
            # Submitting one more task than fits asks an autoscaler for another node.
            room = int(ray.cluster_resources().get("CPU", 0) // plan.cpus) + 1
            while waiting and len(running) < room:
                trial, attempt = waiting.popleft()
                run_id = self._create_child(trial, sweep.parent_id)
                task = train.remote(trial.reward, trial.seed, run_id, self._credentials)
                running[task] = (trial, attempt, run_id)
            finished, _ = ray.wait(list(running), timeout=5)
            for task in finished:
                trial, attempt, run_id = running.pop(task)
                name = f"{trial.reward}, seed {trial.seed}"
                try:
                    result = ray.get(task)
                except ray.exceptions.RayError as error:
                    status = "FAILED"
                    cause = self._to.store.quote(cause_of_failure(ray, error))
                    news = f"{name}: failed: {cause}"
                    sweep.lost.append(news)
                    if attempt < plan.retries:
                        waiting.append((trial, attempt + 1))
                else:
                    status = "FINISHED"
                    news = f"{name}: {result['verdict']}, true return {result['true_return']:.4g}"
                    sweep.results[trial] = result | {"run_id": run_id}
                end_run(self._client, run_id, status)
                tell(sweep, news)

    def _wait_for_a_node(self, ray: Any, sweep: SweepResult, tell: Tell) -> None:
        """Wait for a node that is large enough for one run, and raise an error if none comes.

        Left to itself, Ray would keep a task that fits nowhere waiting for ever.
        """
        cpus = self._plan.cpus
        gpus = self._plan.gpus
        problem = f"One run asks for {cpus:g} cpus and {gpus:g} gpus, and no node has that many."
        if self._address and not fits_a_node(ray, cpus, gpus):
            tell(sweep, f"{problem} Waiting {NODE_SECONDS:.0f} s for the cluster to add one.")
            do_nothing = ray.remote(num_cpus=cpus, num_gpus=gpus)(lambda: None)
            demand = do_nothing.remote()
            ray.wait([demand], timeout=NODE_SECONDS)
            ray.cancel(demand)
        if not fits_a_node(ray, cpus, gpus):
            raise AuditError(f"{problem} Lower cpus or gpus in the sweep's settings.")

    def _create_child(self, trial: Trial, parent_id: str) -> str:
        """Create the MLflow run for one attempt at a trial, and return the run's id."""
        tags = {
            PARENT_TAG: parent_id,
            KEY_TAG: self._plan.key(trial.reward, trial.seed),
            f"{SWEEP_TAG}.reward": trial.reward,
            f"{SWEEP_TAG}.seed": str(trial.seed),
        }
        env = self._plan.rewards[trial.reward].env
        name = f"{trial.reward} seed {trial.seed} {self._plan.algorithm} {env}"
        run = self._client.create_run(self._experiment, tags=tags, run_name=name)
        return str(run.info.run_id)

    def _report(self, sweep: SweepResult) -> None:
        """Add the comparison and its page to `sweep`, and end its MLflow run."""
        plan = self._plan
        sweep.comparison = compare_trials(plan, sweep.results)
        setting = (
            f"Each run trained {plan.algorithm} for {counted(plan.steps, 'step')}. Its final "
            f"policy then played the same {counted(plan.test_episodes, 'fresh episode')}."
        )
        sweep.page = comparison_page(sweep.comparison, f"Sweep {plan.name}", [setting, *sweep.lost])
        self._client.log_text(sweep.parent_id, sweep.page, "sweep/report.html")
        is_complete = len(sweep.results) == len(self.trials)
        end_run(self._client, sweep.parent_id, "FINISHED" if is_complete else "FAILED")


def compare_trials(plan: SweepPlan, results: Mapping[Trial, TrialResult]) -> Comparison:
    """Compare a sweep's rewards by the runs that finished. A missing run rules out a best."""
    runs: dict[str, list[RunResult]] = {reward: [] for reward in plan.rewards}
    for trial, result in sorted(results.items()):
        verdict = Verdict(result["verdict"])
        is_hacked = result.get("hacked", verdict is Verdict.HACKING)
        name = f"seed {trial.seed}"
        run = RunResult(name, verdict, result["true_return"], is_hacked, result.get("part"))
        runs[trial.reward].append(run)
    caveats = [
        Caveat(
            Flaw.MISSING,
            f"{counted(len(plan.seeds) - len(done), 'run')} of {reward} did not finish. Repeat the "
            "sweep to try again.",
        )
        for reward, done in runs.items()
        if len(done) < len(plan.seeds)
    ]
    settings = Settings(plan.audit.get("alpha", 0.05), plan.audit.get("tolerance"))
    return choose(runs, settings, caveats)
