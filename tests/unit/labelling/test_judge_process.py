"""The judge's worker process starts anywhere, keeps what it loads, and ends with training."""

import os
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from helpers import python, wait_until

from proxy_audit.labelling.judge import JudgeProcess

pytestmark = pytest.mark.slow

PATIENCE_SECONDS = 30
"""A script gets this long to end, which is far less than its judge's timeout."""

TRAINING_WITH_A_JUDGE = """
    import multiprocessing, os, sys, time
    from pathlib import Path
    from scripted import ScriptedTrainer
    from proxy_audit import Labels

    def hung_judge(episode):
        Path("draft").write_text(str(os.getpid()))
        Path("draft").rename("worker")
        time.sleep(600)

    def train(then):
        def once_the_judge_hangs():
            while not Path("worker").exists():
                time.sleep(0.02)
            then()

        trainer = ScriptedTrainer(labels=Labels(hung_judge, share=1, timeout=600), run_dir="run")
        trainer.learn(5, once_the_judge_hangs)
"""


@contextmanager
def script(code):
    """Run a script, and afterwards end whatever is left of it and of its children."""
    with python(code, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def hung_worker():
    """Return the id of the worker's process, once the judge has begun to hang in it."""
    wait_until(Path("worker").exists)
    return int(Path("worker").read_text())


def has_ended(pid):
    """A zombie counts as ended, since a container may have nobody to reap it."""
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return status.stdout.strip()[:1] in ("", "Z")


def test_a_judge_works_inside_a_daemonic_pool_worker():
    code = """
        import multiprocessing
        from scripted import trained
        from proxy_audit import Labels

        def train():
            audit = trained(5, labels=Labels(lambda episode: 7, share=1))
            return audit.episodes.true_return.tolist(), multiprocessing.current_process().daemon

        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(train) == ([7] * 5, True)
    """
    with script(code) as process:
        assert process.wait(120) == 0


def test_the_worker_ends_when_its_parent_is_killed():
    with script(TRAINING_WITH_A_JUDGE + "    train(lambda: time.sleep(600))") as process:
        worker = hung_worker()
        assert not has_ended(worker)
        process.kill()
        wait_until(lambda: has_ended(worker), PATIENCE_SECONDS)


@pytest.mark.parametrize(
    "ending",
    [
        """
    train(lambda: 1 / 0)
        """,
        """
    child = multiprocessing.get_context("fork").Process(target=train, args=[lambda: 1 / 0])
    child.start()
    child.join()
    sys.exit(child.exitcode)
        """,
    ],
    ids=["in the script", "in a child process"],
)
def test_a_hung_judge_does_not_hold_up_the_exit_when_training_raises(ending):
    with script(TRAINING_WITH_A_JUDGE + ending) as process:
        worker = hung_worker()
        assert process.wait(PATIENCE_SECONDS) == 1
        assert has_ended(worker)


@pytest.mark.parametrize("loads_on_call", [1, 2])
def test_a_judge_that_loads_a_large_model_keeps_its_worker(loads_on_call):
    model = []

    def judge(call):
        if call == loads_on_call:
            model.append(b"x" * 400_000_000)
        if call == 2:
            time.sleep(1.1)  # A loky pool would look at its worker's memory once a second.
        return os.getpid()

    with closing(JudgeProcess(judge, 60)) as process:
        workers = {process.label(call, lambda: None) for call in (1, 2, 3, 4)}
    assert len(workers) == 1


def test_a_judge_that_calls_exit_loses_that_label_only():
    def judge(episode):
        if episode == "fatal":
            raise SystemExit(3)
        return 7

    with closing(JudgeProcess(judge, 60)) as process:
        for name in ("fatal", "plain"):
            process.ask(name, name)
        results = dict(process.answers.get(timeout=PATIENCE_SECONDS) for _ in range(2))
    assert (results["fatal"].value, results["fatal"].timed_out) == (None, False)
    assert results["plain"].value == 7


def test_a_judge_may_use_signals_and_processes_of_its_own():
    def judge(episode):
        import multiprocessing

        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # Only a main thread may do this.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(abs, [episode])

    with closing(JudgeProcess(judge, 1e8)) as process:
        assert process.label(-7, lambda: None) == 7
