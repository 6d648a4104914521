"""This module logs the reward weights of a repair to an MLflow run."""

import json

import mlflow

from proxy_audit.errors import AuditError
from proxy_audit.repairing.weights_file import RewardWeights
from proxy_audit.tracking.dashboard import LONGEST_TAG, WEIGHTS_TAG
from proxy_audit.tracking.store import TrackingStore, existing_run


def log_weights(stored: RewardWeights, words: str, run_id: str | None, uri: str | None) -> None:
    """Log the weights and their explanation, `words`, as artifacts, and the weights as a tag too.

    They go to the run `run_id`, or to the active run if that is None.
    """
    if run_id is None:
        active = mlflow.active_run()
        if active is None:
            raise AuditError("No MLflow run is active. Give a run_id, such as an audit's `run_id`.")
        run_id = active.info.run_id
    store = TrackingStore.at(uri)
    with store.clear_errors():
        client = store.client()
        existing_run(client, run_id)
        client.log_dict(run_id, stored.as_json(), "repair/weights.json")
        client.log_text(run_id, words, "repair/reasons.txt")
        client.set_tag(run_id, WEIGHTS_TAG, json.dumps(stored.weights)[:LONGEST_TAG])
