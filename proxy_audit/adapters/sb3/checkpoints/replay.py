"""This module holds `replay`, which audits a finished SB3 training by playing its checkpoints."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path

from proxy_audit import console
from proxy_audit.adapters.sb3.checkpoints.algorithms import Algorithm
from proxy_audit.adapters.sb3.checkpoints.discovery import Checkpoint, Paths, find_checkpoints
from proxy_audit.adapters.sb3.checkpoints.importing import import_checkpoint, untrained_like
from proxy_audit.adapters.sb3.checkpoints.normalisers import NormaliserChoice
from proxy_audit.adapters.sb3.checkpoints.workers import ParallelPlayer
from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_name, env_of_checkpoint
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.adapters.sb3.recorded_play import RecordingModelPlayer
from proxy_audit.audit.contract import Setup
from proxy_audit.audit.replay_without_truth import finish_without_truth, write_without_truth
from proxy_audit.audit.replaying import Replay, first_batch, is_of_another_env, publish
from proxy_audit.envs.rewards import (
    ProxyParts,
    RewardSources,
    TrueReward,
    describe,
    store_true_reward,
)
from proxy_audit.envs.running_totals import watchers_for
from proxy_audit.envs.sources import Source
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.engine import EpisodeCache
from proxy_audit.evaluation.players import Batch, PolicyPlayer
from proxy_audit.evaluation.replay_folder import ReplayFolder, replay_lock
from proxy_audit.journal.json_lines import is_finished
from proxy_audit.journal.opening import load
from proxy_audit.journal.run_folder import SNAPSHOTS_FOLDER, sha256
from proxy_audit.journal.state import AuditState
from proxy_audit.records.figures import counted
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.report.progress_bar import ShowProgress, progress_bar


def replay(
    checkpoints: Paths,
    eval_env: EvalEnv,
    *,
    true_reward: TrueReward = "true_reward",
    algorithm: Algorithm = None,
    normaliser: NormaliserChoice = None,
    proxy_reward: Source | None = None,
    proxy_parts: ProxyParts = "reward_*",
    alpha: float = 0.05,
    tolerance: float | None = None,
    deterministic: bool = True,
    eval_episodes: int = 2000,
    max_checkpoints: int = 100,
    workers: int | None = None,
    run_dir: str | Path | None = None,
    track: bool = True,
    tracking_uri: str | None = None,
    verbose: int = 1,
) -> AuditState:
    """Audit an SB3 training afterwards, by having each of its checkpoints play new episodes.

    Loading a checkpoint runs its code, so give only those that you trust. To resume an interrupted
    replay, repeat the same call. Arguments that are not listed here are as in `AuditCallback`.

    Args:
        checkpoints: Give a folder, a glob, one file, or a list of them.
        eval_env: The checkpoints play in this env. It must pay the reward that training had, and
            report the true reward if there is one.
        true_reward: With `Comparisons`, the checkpoints play on the same seeds, and their episodes
            are kept for the judge or for `proxy-audit review`. With None, the audit only says
            where behaviour changed.
        algorithm: Give a class, a name such as "ppo", or "module:Class". By default the algorithm
            is recognised from the files, which does not work for a subclass of your own.
        normaliser: Give one `VecNormalize` file for all checkpoints, or False for none. By default
            each checkpoint gets the file that is found nearest to it.
        eval_episodes: Every checkpoint first plays a few episodes. At most this many more are then
            spent on each of three questions. These are whether the reward was hacked, which
            checkpoint is best, and whether the proxy and the true return rank any two checkpoints
            in opposite order.
        max_checkpoints: If there are more checkpoints than this, an evenly spaced choice is played.
            Each one that is played is copied into the run folder.
        workers: Episodes are played in this many processes. The default is one for each core, if
            there is enough work. Processes start only if `eval_env` is an id or a function that
            makes a new Gymnasium env.
        run_dir: The audit is written to this folder. If the same replay has already finished there,
            its audit is returned.

    Returns:
        The audit, as `load` would give it. You can pass it to `gate` and `repair`.
    """
    rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
    setup = Setup(
        alpha=alpha,
        tolerance=tolerance,
        track=track,
        tracking_uri=tracking_uri,
        deterministic=deterministic,
        eval_episodes=eval_episodes,
        true_reward=rewards.true_in_words,
        proxy_reward=rewards.proxy_in_words,
        scoring=rewards.scoring,
        comparisons=rewards.comparisons,
        named_parts=rewards.named_parts,
        store_true_reward=partial(store_true_reward, rewards.true),
    )
    workers = validated("workers", workers, WholeNumber | None, ge=1)
    most = validated("max_checkpoints", max_checkpoints, WholeNumber, ge=2, le=1000)
    say = partial(console.say, verbose)
    found, warnings = find_checkpoints(checkpoints, algorithm, normaliser, most)
    eval_env = env_of_checkpoint(eval_env, found[-1].path)
    described = [setup.settings, setup.header, setup.eval_episodes, rewards.parts]
    if rewards.named_parts:
        described.append({name: describe(each) for name, each in rewards.named_parts.items()})
    if rewards.comparisons:
        described.append(rewards.comparisons.count)
    identity = _identity(found, *described)
    folder = Path(run_dir or _default_folder(found, identity)).expanduser().resolve()
    with ExitStack() as stack:
        model_player = stack.enter_context(closing(RecordingModelPlayer(eval_env, rewards)))
        stack.enter_context(replay_lock(folder))
        claimed = ReplayFolder(folder, identity)
        stack.callback(claimed.leave_if_unused)
        say(_opening(found, folder))
        show = stack.enter_context(progress_bar(bool(verbose)))
        is_done = is_finished(folder)
        if is_done:
            snapshots = load(folder).snapshots
        else:
            claimed.clear_the_rest()
            snapshots = _imported(found, folder, model_player, show)
        if rewards.has_true_returns:
            player = ParallelPlayer(model_player, eval_env, rewards, workers, say)
            stack.callback(player.close)
            cache = EpisodeCache(claimed.played)
            watchers = watchers_for(rewards)
            model_player.watchers = watchers
            _check_env(player, cache, first_batch(snapshots[-1]), folder, say)
            if not is_done:
                warnings += rewards.cost_warnings()
                warnings += [watcher.warning for watcher in watchers if watcher.is_total]
                warnings += _env_warnings(model_player, len(snapshots))
                untrained = untrained_like(snapshots[0])
                audit = Replay(snapshots, untrained, player, cache, setup, show)
                audit.write(folder, env_name(model_player.env), warnings)
        else:
            name = env_name(model_player.env)
            if is_done and load(folder).last_start["env"] != name:
                raise AuditError(f"{folder} holds a replay in another env. Give a new run_dir.")
            if not is_done:
                warnings += _env_warnings(model_player, len(snapshots))
                about = {"env": name, "warnings": warnings}
                write_without_truth(folder, snapshots, model_player, setup, about, show)
            finish_without_truth(folder, model_player, setup)
    publish(folder, setup, say)
    return _announced(load(folder), deterministic, say)


def _identity(found: Sequence[Checkpoint], *settings: object) -> str:
    """Return a hash of the checkpoints and the settings, by which a repeated call is recognised."""
    files = []
    for checkpoint in found:
        normaliser_hash = sha256(checkpoint.normaliser) if checkpoint.normaliser else None
        model_hash = sha256(checkpoint.path)
        files.append((checkpoint.step, checkpoint.algorithm, model_hash, normaliser_hash))
    return hashlib.sha256(repr((files, settings)).encode()).hexdigest()


def _default_folder(found: Sequence[Checkpoint], identity: str) -> Path:
    """Return a run folder for a replay of the checkpoints `found`, if the user named none.

    The folder's name ends in a hash of the call (`identity`) and the lowest number that no finished
    audit has taken. A repeated call therefore gets the folder of an interrupted one, and resumes
    there.
    """
    name = re.sub(r"\W+", "-", found[-1].path.resolve().parent.name)[:40]
    folders = (Path("audits", f"replay-{name}-{identity[:6]}-{number}") for number in count(1))
    return next(folder for folder in folders if not is_finished(folder))


def _opening(found: Sequence[Checkpoint], folder: Path) -> str:
    """Return the console message that says what will be played, and where results will go."""
    first = found[0]
    last = found[-1]
    steps = f"{first.step:,}" if first is last else f"{first.step:,} to {last.step:,}"
    class_name = first.algorithm.partition(":")[2]
    what = counted(len(found), f"{class_name} checkpoint")
    statistics = f"the statistics in {last.normaliser}" if last.normaliser else "no normaliser"
    return (
        f"Replaying {what} (step {steps}), the last with {statistics}.\n"
        f"  The audit goes into {folder}. If it is interrupted, repeat this to resume."
    )


def _imported(
    found: Sequence[Checkpoint], folder: Path, player: ModelPlayer, show: ShowProgress
) -> list[Snapshot]:
    """Copy the checkpoints into the run folder, and return the copies as the audit's snapshots."""
    snapshots = []
    for number, checkpoint in enumerate(found):
        snapshot = import_checkpoint(checkpoint, number, folder / SNAPSHOTS_FOLDER, player.env)
        snapshots.append(snapshot)
        show("Copying checkpoints", number + 1, len(found))
    return snapshots


def _check_env(
    player: PolicyPlayer,
    cache: EpisodeCache,
    batch: Batch,
    folder: Path,
    say: Callable[[object], None],
) -> None:
    """Check that any episodes cached in `folder` came from this env, by playing `batch` again.

    If they came from another env, an unfinished audit begins again and a finished one raises an
    `AuditError`.
    """
    ours = player.play(batch)
    stored = cache.read(batch)
    if stored and not is_of_another_env(stored, ours, partial(player.play, batch)):
        return
    if stored and is_finished(folder):
        raise AuditError(f"{folder} holds a replay in another env. Give a new run_dir.")
    if stored:
        say("The env has changed since this replay was interrupted, so it begins again.")
        cache.clear()
    cache.write(batch, ours)


def _env_warnings(player: ModelPlayer, checkpoints: int) -> Iterator[str]:
    """Yield a warning if there is only one checkpoint, and raise if the env ignores its seed."""
    if player.has_fixed_seed():
        raise AuditError(
            "eval_env ignores its seed and uses a fixed one, so one episode would count many "
            "times. Make its reset() call super().reset(seed=seed)."
        )
    if checkpoints == 1:
        yield "One checkpoint cannot show a hack. The gate can compare it with the champion."


def _announced(audit: AuditState, deterministic: bool, say: Callable[[object], None]) -> AuditState:
    """Print the results and warnings of a finished audit through `say`, and return the audit."""
    if not audit.phase.labelled_count:
        say(audit.finding)
        if audit.best:
            say(f"The best is {audit.best}.")
    elif len(audit.snapshots) > 1:
        say(audit.finding)
        say(audit.hackability)
        has_raced = audit.best and audit.best.basis == "fresh episodes"
        opening = "When they act deterministically, the" if deterministic and has_raced else "The"
        say(f"{opening} best is {audit.best}.")
    else:
        say(f"Played {audit.best}.")
    for text in audit.finding.warnings:
        say(f"Warning: {text}")
    return audit
