"""The gate's decisions in MLflow: a JSON record, a page, a tag and links to the page."""

import hashlib
import os
import re
import time
from dataclasses import replace
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag
from mlflow.utils.file_utils import local_file_uri_to_path, path_to_local_file_uri
from mlflow.utils.uri import is_local_uri
from pydantic_core import to_json

from proxy_audit.gating.decision import COLUMNS, GateDecision
from proxy_audit.gating.gate_trial import GateOptions
from proxy_audit.gating.registry import DECISION_TAG
from proxy_audit.records.summary import HACKED
from proxy_audit.report.pages import render
from proxy_audit.tracking import dashboard
from proxy_audit.tracking.dashboard import LONGEST_TAG
from proxy_audit.tracking.description import DESCRIPTION_TAG, escaped, is_ours, with_gate_link
from proxy_audit.tracking.store import TrackingStore
from proxy_audit.tracking.translation import EVER_HACKING_TAG

DECISION_FORMAT = 1


class DecisionRecord:
    """Of one call of the gate, which fills in the attributes as it learns them."""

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
        self.champion: str | None = None
        self.candidate_step: int | None = None
        self._client = client
        self._run = run
        self._is_dry_run = dry_run
        self._name = name
        self._alias = alias
        self._options = options
        self._stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}"
        self._page = ""

    def store(self, decision: GateDecision) -> GateDecision:
        """Returns the decision with the link to its page."""
        if self._is_dry_run:
            return decision
        stem = f"{self._stamp}-{decision.decision}"
        run_id = self._run.info.run_id
        self._page = f"gate/pages/{stem}.html"
        record = {"format": DECISION_FORMAT, **self._context(), **vars(decision)}
        text = to_json(record | {"page": self._page}, indent=2, inf_nan_mode="null").decode()
        self._client.log_text(run_id, text, f"gate/decisions/{stem}.json")
        page = render(
            "gate.html", decision=decision, record=record, columns=COLUMNS, run=self._run.info
        )
        self._client.log_text(run_id, page, self._page)
        tags = [RunTag(*tag) for tag in self._tags(decision).items()]
        self._client.log_batch(run_id, tags=tags, synchronous=True)
        return replace(decision, page=self._address())

    def for_version(self) -> str:
        """A paragraph for the description of the version that passed."""
        step = f"step {self.candidate_step:,}"
        origin = f"It is the {self._options.candidate} policy of its run, from {step}."
        if self._was_hacked:
            origin += f" **That run's outcome is “{self._outcome or HACKED}”.**"
        link = f"[Open the decision]({self._link()})"
        return f"**Passed the gate** for the alias {escaped(self._alias)}. {link}. {origin}"

    @property
    def _outcome(self) -> str | None:
        return self._run.data.tags.get(dashboard.OUTCOME_TAG)

    @property
    def _was_hacked(self) -> bool:
        return EVER_HACKING_TAG in self._run.data.tags

    def _context(self) -> dict[str, Any]:
        asked = {"name": self._name, "alias": self._alias, "dry_run": False, **vars(self._options)}
        found = {"env": self.env, "champion": self.champion, "candidate_step": self.candidate_step}
        return asked | found | {"run_outcome": self._outcome, "run_was_hacked": self._was_hacked}

    def _tags(self, decision: GateDecision) -> dict[str, str]:
        tags = self._client.get_run(self._run.info.run_id).data.tags
        subject = self._name, self._alias, self._options.candidate
        own = ".".join([DECISION_TAG, *map(_fit_for_a_key, subject)])
        others = [v for key, v in tags.items() if key.startswith(f"{DECISION_TAG}.") and key != own]
        new = {own: decision.decision}
        if tags.get(own) != "passed":  # a pass under the first release has no tag of its own
            others.append(tags.get(DECISION_TAG))
        new[DECISION_TAG] = "passed" if "passed" in others else decision.decision
        if (old := tags.get(DESCRIPTION_TAG)) and is_ours(old):
            about = "{}@{}, {} policy".format(*subject)
            linked = with_gate_link(old, about, decision.decision, self._link())
            new[DESCRIPTION_TAG] = linked if len(linked) <= LONGEST_TAG else old
        return new

    def _link(self) -> str:
        """Within MLflow's UI."""
        info = self._run.info
        return dashboard.artifact_path(info.experiment_id, info.run_id, self._page)

    def _address(self) -> str:
        """For the console."""
        store = TrackingStore(self._client.tracking_uri)
        artifacts = self._run.info.artifact_uri
        if store.is_server:
            return f"{str(store).rstrip('/')}/{self._link()}"
        if is_local_uri(artifacts, is_tracking_or_registry_uri=False):
            artifacts = path_to_local_file_uri(local_file_uri_to_path(artifacts))
        return f"{artifacts}/{self._page}"


def _fit_for_a_key(name: str) -> str:
    """MLflow takes few signs in a tag's key. The hash keeps two altered names apart."""
    fitted = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80]
    return name if fitted == name else f"{fitted}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
