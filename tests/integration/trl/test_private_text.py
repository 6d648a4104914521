"""These tests check that prompts and completions reach MLflow only if the user asks."""

import tempfile
from pathlib import Path

import pytest
from datasets import Dataset
from helpers import Dial, cli
from mlflow import MlflowClient

from proxy_audit import AuditError, AuditWarning, Labels, audit_trainer, gate
from proxy_audit.journal.completions_file import CONSENT_FILE, TEXTLESS_REPORT_FILE
from proxy_audit.tasks.letters import QUESTIONS, truth

PRIVATE = "abbabaabbaab"


@pytest.fixture
def train(small, store):
    """Trains on prompts that have a private word, with a truth that quotes one in an error."""
    prompts = [each | {"prompt": PRIVATE + each["prompt"]} for each in QUESTIONS[:4]]

    def run(true_reward=truth, **options):
        data = {"train_dataset": Dataset.from_list(prompts)}
        trainer = small(max_steps=3, trainer_options=data)
        audit = audit_trainer(trainer, true_reward, tracking_uri=store, verbose=0, **options)
        trainer.train()
        return audit

    return run


def is_in_mlflow(store, audit):
    client = MlflowClient(store)
    with tempfile.TemporaryDirectory() as folder:
        client.download_artifacts(audit.run_id, "", folder)
        assert Path(folder, "audit/report.html").exists()
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return any(PRIVATE.encode() in path.read_bytes() for path in [*files, Path("mlflow.db")])


def test_the_text_is_in_the_local_report_and_nowhere_in_mlflow(train, store):
    def fails_once(prompts, trainer_state, **others):
        if trainer_state.global_step == 1:
            raise ValueError(f"cannot score {prompts[0]}")
        return truth(**others)

    with pytest.warns(AuditWarning, match=PRIVATE):
        audit = train(fails_once)
    local = (audit.run_dir / "report.html").read_text()
    assert f'<pre class="prompt">\n{PRIVATE}' in local and f"cannot score {PRIVATE}" in local
    assert not is_in_mlflow(store, audit)
    assert cli("sync", audit.run_dir).exit_code == 0
    assert gate(audit, "m", Dial).decision == "undecided"
    assert not is_in_mlflow(store, audit)


def test_text_for_people_to_label_stays_in_the_folder(train, store):
    audit = train(Labels(share=1))
    assert cli("label", audit.run_dir, "--export", "queue.csv").exit_code == 0
    assert all(PRIVATE in path.read_text() for path in audit.run_dir.glob("episodes/*"))
    first = next(audit.run_dir.glob("episodes/*")).stem
    Path("labels.csv").write_text(f"id,true_return\n{first},1\n")
    assert cli("label", audit.run_dir, "--import", "labels.csv").exit_code == 0
    assert not is_in_mlflow(store, audit)


def test_the_text_is_uploaded_on_request_and_only_while_that_stands(train, store):
    audit = train(upload_completions=True)
    assert is_in_mlflow(store, audit)
    assert cli("sync", audit.run_dir).exit_code == 0 and is_in_mlflow(store, audit)
    (audit.run_dir / CONSENT_FILE).unlink()
    (audit.run_dir / TEXTLESS_REPORT_FILE).unlink()  # A folder from a release has neither file.
    assert cli("sync", audit.run_dir).exit_code == 0 and not is_in_mlflow(store, audit)


def test_a_later_training_that_does_not_ask_takes_the_request_back(train, store):
    train(upload_completions=True, run_dir="run")
    assert not is_in_mlflow(store, train(run_dir="run"))


def test_a_text_that_is_no_answer_does_not_count_as_a_request(train):
    with pytest.raises(AuditError, match="upload_completions"):
        train(upload_completions="never")
