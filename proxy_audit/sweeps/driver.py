"""Running a sweep's missing trials as child runs of one MLflow parent."""

import hashlib
import json
import sys
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.settings import Settings
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Axis
from proxy_audit.sweeps.cluster import Credentials, cause_of_failure, connected, fits_a_node
from proxy_audit.sweeps.plan import SweepPlan
from proxy_audit.sweeps.reward_ranking import Conclusion, RewardResult, RunResult, conclude, rank
from proxy_audit.sweeps.trial import RESULT_TAG, prepare, run_trial
from proxy_audit.tracking.destination import Destination

SWEEP_TAG = "proxy_audit.sweep"
KEY_TAG = "proxy_audit.sweep.key"
PARENT_TAG = "mlflow.parentRunId"
NODE_SECONDS = 600.0
"""How long an autoscaler gets to add a node that one run fits on."""
Trial = tuple[str, int]
Tell = Callable[["SweepOutcome", str], None]


@dataclass
class SweepOutcome:
    parent_id: str
    results: dict[Trial, RunResult] = field(default_factory=dict)
    resumed: int = 0
    lost: list[str] = field(default_factory=list)
    """Each attempt that failed, whether or not a retry made it good."""
    ranking: list[RewardResult] = field(default_factory=list)
    conclusion: Conclusion | None = None
    page: str = ""


class Sweep:
    def __init__(self, plan: SweepPlan, address: str | None, tracking_uri: str | None) -> None:
        self._plan = plan
        self._address = address
        self._to = Destination.here(tracking_uri)
        self.trials = [(reward, seed) for seed in plan.seeds for reward in plan.rewards]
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
        """A mistake in the settings should cost a second here, not a start on every node."""
        sys.path[:0] = [str(self._plan.code)] if self._plan.code else []
        for reward in self._plan.rewards:
            try:
                # Warnings about the batch size would be of this one env, not of the plan.
                with generators_preserved(), warnings.catch_warnings(action="ignore"):
                    prepare(self._plan.model_copy(update={"envs": 1}), reward, 0)
            except Exception as error:
                raise AuditError(f"The settings fail for the reward {reward!r}: {error}") from None

    def run(self, tell: Tell) -> SweepOutcome:
        with self._to.store.clear_errors():
            outcome = self._resume()
        tell(outcome, f"{outcome.resumed} of {len(self.trials)} runs were done already.")
        if missing := [trial for trial in self.trials if trial not in outcome.results]:
            with connected(self._address, self._plan.code) as ray:
                self._run_all(ray, missing, outcome, tell)
        self._report(outcome)
        return outcome

    def _search(self, query: str) -> list[Any]:
        page = self._client.search_runs([self._experiment], query)
        runs = list(page)
        while page.token:
            page = self._client.search_runs([self._experiment], query, page_token=page.token)
            runs += page
        return runs

    def _resume(self) -> SweepOutcome:
        client = self._client
        name = self._plan.name
        self._experiment = self._to.experiment(client)
        tag = hashlib.sha256(name.encode()).hexdigest()
        found = self._search(f"tags.`{SWEEP_TAG}` = '{tag}'")
        tags = {SWEEP_TAG: tag}
        parent = found[0] if found else client.create_run(self._experiment, None, tags, name)
        outcome = SweepOutcome(parent.info.run_id)
        done = {}
        client.update_run(outcome.parent_id, "RUNNING")
        for child in self._search(f"tags.`{PARENT_TAG}` = '{outcome.parent_id}'"):
            if result := child.data.tags.get(RESULT_TAG):
                done[child.data.tags[KEY_TAG]] = json.loads(result) | {"run_id": child.info.run_id}
            if child.info.status == "RUNNING":  # its driver was killed
                client.set_terminated(child.info.run_id, "FINISHED" if result else "KILLED")
        keys = {trial: self._plan.key(*trial) for trial in self.trials}
        outcome.results = {trial: done[key] for trial, key in keys.items() if key in done}
        outcome.resumed = len(outcome.results)
        return outcome

    def _run_all(self, ray: Any, trials: list[Trial], outcome: SweepOutcome, tell: Tell) -> None:
        plan = self._plan

        # Ray's own retry would put a second audit into the dead one's MLflow run.
        @ray.remote(num_cpus=plan.cpus, num_gpus=plan.gpus, max_retries=0, max_calls=1)  # type: ignore[untyped-decorator]
        def remote(reward: str, seed: int, run_id: str, credentials: Credentials) -> RunResult:
            credentials.use()
            return run_trial(plan, reward, seed, run_id)

        self._wait_for_a_node(ray, outcome, tell)
        waiting = deque((trial, 0) for trial in trials)
        running: dict[Any, tuple[Trial, int, str]] = {}
        while waiting or running:
            # One more than fits, which asks an autoscaler for another node.
            room = int(ray.cluster_resources().get("CPU", 0) // plan.cpus) + 1
            while waiting and len(running) < room:
                trial, attempt = waiting.popleft()
                run_id = self._child(trial, outcome)
                running[remote.remote(*trial, run_id, self._credentials)] = trial, attempt, run_id
            for finished in ray.wait(list(running), timeout=5)[0]:
                trial, attempt, run_id = running.pop(finished)
                name = f"{trial[0]}, seed {trial[1]}"
                try:
                    outcome.results[trial] = result = ray.get(finished) | {"run_id": run_id}
                    status = "FINISHED"
                    news = f"{name}: {result['verdict']}, true return {result['true_return']:.4g}"
                except ray.exceptions.RayError as error:
                    status = "FAILED"
                    news = f"{name}: failed: {cause_of_failure(ray, error)}"
                    outcome.lost.append(news)
                    if attempt < plan.retries:
                        waiting.append((trial, attempt + 1))
                self._client.set_terminated(run_id, status)
                tell(outcome, news)

    def _wait_for_a_node(self, ray: Any, outcome: SweepOutcome, tell: Tell) -> None:
        """Ray would keep a task that fits nowhere waiting for ever."""
        cpus = self._plan.cpus
        gpus = self._plan.gpus
        problem = f"One run asks for {cpus:g} cpus and {gpus:g} gpus, and no node has that many."
        if self._address and not fits_a_node(ray, cpus, gpus):
            tell(outcome, f"{problem} Waiting {NODE_SECONDS:.0f} s for the cluster to add one.")
            demand = ray.remote(num_cpus=cpus, num_gpus=gpus)(lambda: None).remote()
            ray.wait([demand], timeout=NODE_SECONDS)
            ray.cancel(demand)
        if not fits_a_node(ray, cpus, gpus):
            raise AuditError(f"{problem} Lower cpus or gpus in the sweep's settings.")

    def _child(self, trial: Trial, outcome: SweepOutcome) -> str:
        tags = {PARENT_TAG: outcome.parent_id, KEY_TAG: self._plan.key(*trial)}
        tags |= {f"{SWEEP_TAG}.reward": trial[0], f"{SWEEP_TAG}.seed": str(trial[1])}
        name = (
            f"{trial[0]} seed {trial[1]} {self._plan.algorithm} {self._plan.rewards[trial[0]].env}"
        )
        return str(self._client.create_run(self._experiment, None, tags, name).info.run_id)

    def _report(self, outcome: SweepOutcome) -> None:
        alpha = Settings(self._plan.audit.get("alpha", 0.05)).alpha
        by_reward: dict[str, list[RunResult]] = {reward: [] for reward in self._plan.rewards}
        for (reward, _), result in sorted(outcome.results.items()):
            by_reward[reward].append(result)
        outcome.ranking = ranking = rank(by_reward, alpha)
        ends = [end for entry in ranking for end in vars(entry.true_return).values()]
        ends += [result["true_return"] for result in outcome.results.values()]
        missing = len(self.trials) - len(outcome.results)
        outcome.conclusion = conclude(ranking, missing)
        outcome.page = render(
            "sweep.html",
            plan=self._plan,
            outcome=outcome,
            runs=by_reward,
            missing=missing,
            alpha=alpha,
            axis=Axis.over(ends, 0, 100),
        )
        self._client.log_text(outcome.parent_id, outcome.page, "sweep/report.html")
        self._client.set_terminated(outcome.parent_id, "FAILED" if missing else "FINISHED")
