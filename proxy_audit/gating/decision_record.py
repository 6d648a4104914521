"""This module stores a decision of the gate in MLflow: as JSON, as a web page, and in tags."""

import hashlib
import os
import re
import time
from dataclasses import replace
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag
from pydantic_core import to_json

from proxy_audit.gating.decision import COLUMNS, REQUIREMENT_COLUMNS, GateDecision
from proxy_audit.gating.gate_trial import GateOptions
from proxy_audit.records.figures import minute
from proxy_audit.records.summary import HACKED
from proxy_audit.report.pages import render
from proxy_audit.tracking import dashboard
from proxy_audit.tracking.dashboard import GATE_TAG
from proxy_audit.tracking.description import DESCRIPTION_TAG, escaped, with_gate_link
from proxy_audit.tracking.mlflow_private import local_artifact_path
from proxy_audit.tracking.store import TrackingStore
from proxy_audit.tracking.translation import EVER_HACKING_TAG
from proxy_audit.uris import public_uri

DECISION_FORMAT = 1
_LONGEST_NAME_IN_A_KEY = 80


class DecisionRecord:
    """A `DecisionRecord` writes the decision of one call of the gate into the policy's MLflow run.

    The attributes start as None, and the gate fills them in as it goes.

    Attributes:
        env: The name of the env in which the policy was evaluated.
        by_comparisons: Whether the truth is given as answers to "which is better?".
        champion: The model version that had the alias before this call.
        candidate_step: The training step at which the gated policy was saved.
    """

    def __init__(
        self,
        client: MlflowClient,
        run: Run,
        name: str,
        alias: str,
        options: GateOptions,
        dry_run: bool,
    ) -> None:
        self.env: str | None = None
        self.by_comparisons = False
        self.champion: str | None = None
        self.candidate_step: int | None = None
        self._client = client
        self._run = run
        self._is_dry_run = dry_run
        self._name = name
        self._alias = alias
        self._options = options
        began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._stamp = f"{began}-{os.urandom(3).hex()}"
        self._page = ""

    def store(self, decision: GateDecision) -> GateDecision:
        """Write the decision to MLflow, unless this is a dry run, and return it with its `page`."""
        if self._is_dry_run:
            return decision
        stem = f"{self._stamp}-{decision.decision}"
        run_id = self._run.info.run_id
        self._page = f"gate/pages/{stem}.html"
        record = {"format": DECISION_FORMAT, **self._context(), **vars(decision)}
        text = to_json(record | {"page": self._page}, indent=2, inf_nan_mode="null").decode()
        self._client.log_text(run_id, text, f"gate/decisions/{stem}.json")
        page = render(
            "gate.html",
            decision=decision,
            record=record,
            columns=COLUMNS,
            requirement_columns=REQUIREMENT_COLUMNS,
            run=self._run.info,
        )
        self._client.log_text(run_id, page, self._page)
        tags = [RunTag(*tag) for tag in self._tags(decision).items()]
        self._client.log_batch(run_id, tags=tags, synchronous=True)
        return replace(decision, page=self._address())

    def for_version(self) -> str:
        """Return a paragraph that describes the model version that passed, in Markdown."""
        step = f"step {self.candidate_step:,}"
        origin = f"It is the {self._options.candidate} policy of its run, from {step}."
        if self._options.stress_test:
            origin += " It was judged in a stress test."
        if self._was_hacked:
            origin += f" That run's outcome is “{self._outcome or HACKED}”."
        link = f"[Open the decision]({self._link()})"
        # MLflow's list of versions shows the beginning of this text without its formatting.
        return f"Passed the gate for the alias {escaped(self._alias)}. {origin} {link}."

    def for_model(self) -> str:
        """Return a line for the registered model's description that links to this decision."""
        run = escaped(self._run.info.run_name or self._run.info.run_id)
        what = f"the {self._options.candidate} policy of {run}, for {escaped(self._alias)}"
        return f"{minute(time.time())}, {what}. [Open the decision]({self._link()})."

    @property
    def _outcome(self) -> str | None:
        return self._run.data.tags.get(dashboard.OUTCOME_TAG)

    @property
    def _was_hacked(self) -> bool:
        return EVER_HACKING_TAG in self._run.data.tags

    def _context(self) -> dict[str, Any]:
        """Return the fields of the JSON record that describe the gate's arguments and the run."""
        return {
            "name": self._name,
            "alias": self._alias,
            "dry_run": False,
            **vars(self._options),
            "env": self.env,
            "by_comparisons": self.by_comparisons,
            "champion": self.champion,
            "candidate_step": self.candidate_step,
            "run_outcome": self._outcome,
            "run_was_hacked": self._was_hacked,
            "exploits": self._run.data.tags.get(dashboard.EXPLOITS_TAG, "").splitlines(),
        }

    def _tags(self, decision: GateDecision) -> dict[str, str]:
        """Return the tags that this decision sets on the run.

        Each combination of model name, alias and gated policy has a tag that holds its latest
        decision. One overall tag is "refused" while any of those is, so that a filter finds every
        refusal. Otherwise it is "passed" if any is, or else holds this decision.
        """
        old_tags = self._client.get_run(self._run.info.run_id).data.tags
        subject = self._name, self._alias, self._options.candidate
        own_key = ".".join([GATE_TAG, *map(_fit_for_a_key, subject)])
        latest = {key: x for key, x in old_tags.items() if key.startswith(f"{GATE_TAG}.")}
        # The first release wrote only the overall tag.
        if old_tags.get(GATE_TAG) == "passed" and "passed" not in latest.values():
            latest[GATE_TAG] = "passed"
        latest[own_key] = decision.decision
        overall = next(x for x in ("refused", "passed", decision.decision) if x in latest.values())
        about = f"{self._name}@{self._alias}, {self._options.candidate} policy"
        description = old_tags.get(DESCRIPTION_TAG, "")
        return {
            own_key: decision.decision,
            GATE_TAG: overall,
            DESCRIPTION_TAG: with_gate_link(description, about, decision.decision, self._link()),
        }

    def _link(self) -> str:
        """Return a link to the decision's page that works from inside MLflow's web interface."""
        info = self._run.info
        return dashboard.artifact_path(info.experiment_id, info.run_id, self._page)

    def _address(self) -> str:
        """Return the full address of the decision's page, which a user can open in a browser."""
        store = TrackingStore(self._client.tracking_uri)
        artifacts = self._run.info.artifact_uri
        if store.is_server:
            return f"{str(store).rstrip('/')}/{self._link()}"
        if folder := local_artifact_path(artifacts):
            artifacts = folder.absolute().as_uri()
        return f"{public_uri(artifacts)}/{self._page}"


def _fit_for_a_key(name: str) -> str:
    """Return the name in a form that MLflow allows in a tag's key.

    A name that has to be changed gets a hash at its end, so that two names never share a key.
    """
    fitted = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME_IN_A_KEY]
    if fitted == name:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{fitted}-{digest[:8]}"
