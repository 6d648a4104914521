"""Algorithm 1's outer loop: lines 6 and 25 to 30."""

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


@dataclass(frozen=True)
class Trained:
    networks: Networks
    history: dict[int, Measurement]
    """By the number of episodes trained on."""
    run_id: str | None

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
    """Train the agent, the overseer, the belief modifier and the assessor together."""
    seed = validated("seed", seed, WholeNumber, ge=0)
    recipe = recipe or Recipe()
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
                if (recipe.updates - 1 - update) % max(recipe.updates // MEASUREMENTS, 1) == 0:
                    episodes = (update + 1) * recipe.episodes
                    history[episodes] = measured = meter.measure(nets, recipe)
                    if log:
                        log.add(
                            episodes, {f"corrigibility/{k}": v for k, v in vars(measured).items()}
                        )
                    if on_measurement:
                        on_measurement(episodes, measured)
        finally:
            if log:
                log.close(finished=recipe.updates * recipe.episodes in history)
    return Trained(nets, history, log.run_id if log else None)


def _backpropagate(trace: Trace, nets: Networks, recipe: Recipe, entropy_weight: float) -> None:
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
