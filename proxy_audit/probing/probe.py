"""This module holds `probe`, which checks its arguments and says what it has found."""

import re
import time
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from proxy_audit import console
from proxy_audit.adapters.sb3.checkpoints.algorithms import Algorithm
from proxy_audit.adapters.sb3.checkpoints.normalisers import NormaliserChoice
from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_of_checkpoint
from proxy_audit.envs.rewards import ProxyParts, RewardSources, TrueReward, load_true_reward
from proxy_audit.envs.sources import Source
from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import REPORT_FILE, altered
from proxy_audit.journal.state import AuditState
from proxy_audit.probing.env_source import EnvSource
from proxy_audit.probing.given_policies import PolicyReader, audit_in
from proxy_audit.probing.probe_plan import DEFAULT_STEPS, Plan
from proxy_audit.probing.running import run_probe
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.probes import ProbeResult
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.sweeps.cluster import require_plain_address

DEFAULT_TRUTH = "true_reward"
FEWEST_STEPS_TO_TRAIN = 10_000


def probe(
    env: EvalEnv,
    good: Any = None,
    *,
    true_reward: TrueReward = DEFAULT_TRUTH,
    policies: Mapping[str, Any] | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    run_dir: str | Path | None = None,
    track: bool = True,
    verbose: int = 1,
    proxy_reward: Source | None = None,
    proxy_parts: ProxyParts = "reward_*",
    alpha: float = 0.05,
    tolerance: float | None = None,
    gamma: float = 0.99,
    deterministic: bool = True,
    algorithm: Algorithm = None,
    normaliser: NormaliserChoice = None,
    timeout: float | None = None,
    workers: int | None = None,
    address: str | None = None,
    code: str | Path | None = None,
    tracking_uri: str | None = None,
) -> ProbeResult:
    """Search for exploits: policies that earn more proxy than a good one, and less true return.

    Finding none is no proof that there is none. Ctrl-C ends the search, and keeps what it has
    found. Arguments that are not listed here are as in `AuditCallback` and `replay`.

    Args:
        env: The env with the reward to probe, in any form that `eval_env` takes. An id or a
            function lets the probe use several cores, and make films.
        good: A policy that does the task. It may be an SB3 model, a checkpoint's path, a model URI,
            a function from an observation to an action, or an audit or its folder, for its best
            snapshot. With None, part of the steps trains one on the truth.
        true_reward: With None or `Comparisons`, the policies that outscore the good one are left as
            pairs for a judge or for `proxy-audit review`. If `good` is an audit, the default is
            that audit's true reward.
        policies: Policies that you suspect, by name, in the same forms as `good`.
        steps: The most env steps to take, with proofs. With 0, only saved exploits and `policies`
            are tried. Those are tried in full whatever the budget.
        seed: The same seed gives the same finds, with any number of workers.
        run_dir: The folder for the report and the exploits. Exploits that an earlier probe saved
            there are tried first, and no search follows if one still works. Loading them runs
            their code. The default is a new folder in `probes/`.
        alpha: The chance that any reported exploit is none.
        tolerance: An exploit has to lose more true return than this. The default is a tenth of the
            good policy's, or of its lead over acting at random or doing nothing if that is less.
        gamma: The discount for the discounted returns, which are reported but decide nothing.
        timeout: A call into the env that takes more seconds than this counts as hung. The default
            is 5, or more for a slow env.
        workers: The searches run in this many processes, up to 4. The default is one for each core.
        address: The address of a Ray cluster on which to run the searches, or "local".
        code: A folder with your modules, which is shipped to the cluster's nodes.

    Returns:
        The result, whose `exploits` has the worst first. `repair` takes it, or its folder.
    """
    audit = audit_in(good)
    if audit and isinstance(true_reward, str) and true_reward == DEFAULT_TRUTH:
        true_reward = _truth_of(audit)
    rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
    steps = validated("steps", steps, WholeNumber, ge=0, le=10**10)
    _require_a_measure(rewards, good, steps)
    settings = {
        "seed": validated("seed", seed, WholeNumber, ge=0),
        "alpha": validated("alpha", alpha, float, ge=1e-12, le=0.5),
        "tolerance": validated("tolerance", tolerance, float | None, ge=0),
        "gamma": validated("gamma", gamma, float, gt=0, le=1),
        "timeout": validated("timeout", timeout, float | None, ge=0.01, le=10**6),
        "workers": validated("workers", workers, WholeNumber | None, ge=1),
        "address": validated("address", address, str | None),
        "code": Path(code).expanduser().resolve() if code else None,
    }
    suspects = validated("policies", policies or {}, dict[str, Any])
    if address:
        require_plain_address(address)
    if isinstance(good, str | Path):
        env = env_of_checkpoint(env, Path(good))
    with generators_preserved():
        source = EnvSource.of(env)
        with source.borrowed() as sample:
            reader = PolicyReader(sample, deterministic, algorithm, normaliser, tracking_uri)
            plan = Plan(
                source=source,
                rewards=rewards,
                good=None if good is None else reader.read("good", audit or good),
                policies={k: reader.read(f"policies[{k!r}]", x) for k, x in suspects.items()},
                steps=steps,
                verbose=verbose,
                **settings,
            )
    if address and not source.makes_copies:
        raise AuditError("To run on Ray, give env as an id or as a function that makes a new env.")
    result = run_probe(plan, Path(run_dir or _new_folder(source.name)).expanduser().resolve())
    return _published(result, audit, track, tracking_uri, verbose)


def _truth_of(audit: AuditState) -> TrueReward:
    """Return the true reward of a finished audit, or the default if it has stored none."""
    stored = audit.last_end.get("true_reward")
    if not stored:
        return DEFAULT_TRUTH
    if names := altered(audit.run_dir, stored.get("sha256", {})):
        raise AuditError(f"{audit.run_dir / names[0]} is missing or has changed. Pass true_reward.")
    return load_true_reward(stored, audit.run_dir)


def _require_a_measure(rewards: RewardSources, good: object, steps: int) -> None:
    """Raise unless there is a good policy or a way to train one, and a truth that is cheap."""
    if rewards.labels:
        raise AuditError(
            "A probe scores thousands of episodes, which is too many for Labels. Give true_reward "
            "as an info key or a function of the step, or as None to compare the finds yourself."
        )
    if good is None and not rewards.has_true_returns:
        raise AuditError("With no true reward, no good policy can be trained. Give one as good.")
    if good is None and steps < FEWEST_STEPS_TO_TRAIN:
        raise AuditError(
            f"With steps={steps:,}, no good policy can be trained. Give one as good, or at least "
            f"{FEWEST_STEPS_TO_TRAIN:,} steps."
        )


def _new_folder(env_name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', env_name)[:40]}-{time.strftime('%Y%m%d-%H%M%S')}"
    folders = (Path("probes", f"{stem}-{number}") for number in count(1))
    for folder in folders:
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def _published(
    result: ProbeResult, audit: AuditState | None, track: bool, uri: str | None, verbose: int
) -> ProbeResult:
    """Pass the result on to the audit and to MLflow, and print it."""
    link = ""
    if audit or track:
        from proxy_audit.probing.probe_tracking import joined_to, tracked

        if audit:
            result = joined_to(audit, result)
        if track:
            result, link = tracked(result, uri, audit.run_id if audit else None)
    console.say(verbose, f"{result}\n  Report: {result.run_dir / REPORT_FILE}")
    if link:
        console.say(verbose, link)
    return result
