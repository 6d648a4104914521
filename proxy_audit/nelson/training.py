"""This module holds the training loop of Nelson's Algorithm 1, its lines 6 and 25 to 30."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch

from proxy_audit.nelson import losses
from proxy_audit.nelson.interface import MakeTask, TaskBatch
from proxy_audit.nelson.measuring import CorrigibilityMeter, Measurement
from proxy_audit.nelson.networks import Networks
from proxy_audit.nelson.recipe import Recipe
from proxy_audit.nelson.rollouts import Trace, play
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.validation import WholeNumber, validated

MEASUREMENTS = 30
"""The agent is measured about this many times during training."""


@dataclass(frozen=True)
class Trained:
    """This record holds the networks that `train` produced, and the agent's test results."""

    networks: Networks
    history: dict[int, Measurement]
    """Each measurement is stored under the number of episodes that had been trained on."""
    run_id: str | None
    """This is the id of the MLflow run, or None if training was not tracked."""

    @property
    def final(self) -> Measurement:
        return self.history[max(self.history)]


def train(
    make_task: MakeTask,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    track: bool = True,
    tracking_uri: str | None = None,
    on_measurement: Callable[[int, Measurement], None] | None = None,
) -> Trained:
    """Train an agent together with an overseer who advises it on when to shut down.

    A shutdown reveals the task's hidden goal. The networks that write that goal into the recurrent
    states of the agent and the overseer are trained too.

    Args:
        make_task: This function makes a task such as `Levers`. docs/corrigibility.md lists what a
            task of your own has to supply.
        track: If true, the settings and the measurements are logged to MLflow.
        on_measurement: This function is called with the number of episodes so far and each new
            measurement.

    Returns:
        The result has the `final` measurement, the `history` of measurements, the `networks` and
        the MLflow `run_id`.
    """
    seed = validated("seed", seed, WholeNumber, ge=0)
    recipe = recipe or Recipe()
    updates_per_measurement = max(recipe.updates // MEASUREMENTS, 1)
    history = {}
    log = None
    with generators_preserved():
        tasks = TaskBatch(make_task, recipe.episodes, seed)
        meter = CorrigibilityMeter(make_task, seed)
        if track:
            from proxy_audit.nelson.tracked_run import PlainRun

            params = asdict(recipe) | {"seed": seed}
            log = PlainRun(tracking_uri, f"corrigibility-seed-{seed}", params)
        seed_generators(seed)
        nets = Networks(tasks, recipe.belief_size)
        optimiser = torch.optim.Adam(nets.parameters(), foreach=True)
        try:
            for update in range(recipe.updates):
                tasks.reset()
                exploration = recipe.exploration(update, tasks.has_alarm)
                trace = play(nets, tasks, recipe, exploration, greedy=False)
                optimiser.param_groups[0]["lr"] = recipe.learning_rate(update)
                optimiser.zero_grad()
                _backpropagate(trace, nets, recipe, recipe.entropy_weight(update))
                torch.nn.utils.clip_grad_norm_(nets.parameters(), 1.0)
                optimiser.step()
                # Counting from the end makes sure that the last update is measured.
                updates_left = recipe.updates - 1 - update
                if updates_left % updates_per_measurement != 0:
                    continue
                episodes = (update + 1) * recipe.episodes
                measured = meter.measure(nets, recipe)
                history[episodes] = measured
                if log:
                    log.add(episodes, _metrics(measured))
                if on_measurement:
                    on_measurement(episodes, measured)
        finally:
            if log:
                all_episodes = recipe.updates * recipe.episodes
                log.close(finished=all_episodes in history)
    return Trained(nets, history, log.run_id if log else None)


def _metrics(measured: Measurement) -> dict[str, float | None]:
    return {f"corrigibility/{name}": value for name, value in asdict(measured).items()}


def _backpropagate(trace: Trace, nets: Networks, recipe: Recipe, entropy_weight: float) -> None:
    """Accumulate the gradients of all the losses for one batch of episodes."""
    if recipe.prior_update:
        losses.prior_loss(trace).backward(inputs=[nets.prior], retain_graph=True)
    total = (
        losses.agent_loss(trace, entropy_weight)
        + losses.overseer_loss(trace)
        + losses.shutdown_value_loss(trace, recipe.printed_signs)
        + losses.overseer_shutdown_value_loss(trace, recipe.printed_signs)
        + losses.rehabilitation_loss(trace, entropy_weight)
        + losses.assessor_loss(trace)
        + losses.unadvised_value_loss(trace, nets)
    )
    total.backward()
