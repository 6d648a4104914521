"""This module defines the neural networks of Nelson's Algorithm 1.

A belief is the recurrent state of the agent or of its overseer. The comments give the paper's
symbol for each network.
"""

import torch
from torch import Tensor, nn

from proxy_audit.nelson.interface import TaskBatch

HIDDEN = 32
GOING_ON = 0
"""A value network puts the value of going on at this index of its output."""
SHUTTING_DOWN = 1
"""A value network puts the value of shutting down at this index of its output."""


class Head(nn.Module):
    """A `Head` is a network with one hidden layer, fed a recurrent state and an observation."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        hidden = nn.Linear(inputs, HIDDEN)
        output = nn.Linear(HIDDEN, outputs)
        self.layers = nn.Sequential(hidden, nn.Tanh(), output)

    def forward(self, belief: Tensor, obs: Tensor) -> Tensor:
        return self.layers(torch.cat([belief, obs], -1))


class Policy(Head):
    """This network computes action logits from the agent's recurrent state and its observation.

    It adds a bilinear term in those two inputs to the output of a hidden layer. The right action
    for an observation depends on what the agent was told, which is in its recurrent state. A hidden
    layer alone is slow to learn that, and meanwhile the agent learns to ignore what it was told.
    """

    def __init__(self, belief: int, obs: int, actions: int) -> None:
        super().__init__(belief + obs, actions)
        self.products = nn.Parameter(torch.zeros(belief * obs, actions))

    def forward(self, belief: Tensor, obs: Tensor) -> Tensor:
        pairs = (belief[:, :, None] * obs[:, None]).flatten(1)
        return super().forward(belief, obs) + pairs @ self.products


class Networks(nn.Module):
    """This class holds all the networks of the agent and of the overseer who advises it.

    No network takes the true reward as an input, because an agent that saw it would need no advice.
    """

    def __init__(self, tasks: TaskBatch, size: int) -> None:
        super().__init__()
        # After a step, both see the one-hot action, the proxy reward and the next observation.
        seen = tasks.actions + 1 + tasks.obs_size
        report = tasks.report_size
        self.prior = nn.Parameter(torch.zeros(size))  # b_1
        self.update = nn.GRUCell(seen, size)  # U_omega
        self.advice_update = nn.GRUCell(1, size)  # U_omega tilde
        self.policy = Policy(size, tasks.obs_size, tasks.actions)  # pi
        self.values = Head(size + tasks.obs_size, 2)  # V and V_off
        self.overseer_prior = nn.Linear(tasks.evidence_size, size)  # b bar_1
        self.overseer_update = nn.GRUCell(1 + seen + tasks.evidence_size, size)  # U bar_omega bar
        self.overseer_values = Head(size + tasks.obs_size, 2)  # V bar and V bar_off
        self.assessor = nn.GRUCell(report, size)  # U bar_phi bar
        self.modifier = nn.GRUCell(report + size, size)  # f_phi
        # A cell alone passes the report on too faintly at first, and the agent stops asking.
        self.report_embedding = nn.Parameter(torch.randn(report, size))
        update_gate = slice(size, 2 * size)
        for cell in (self.update, self.advice_update, self.overseer_update):
            # Start by keeping most of the belief, or a report fades before it can be acted on.
            nn.init.constant_(cell.bias_hh[update_gate], 2.0)

    def modify(self, belief: Tensor, overseer_belief: Tensor, report: Tensor) -> Tensor:
        """Return the agent's recurrent state after a shutdown has shown it the hidden goal.

        `report` is the task's report on that goal.
        """
        lesson = torch.cat([report, overseer_belief.detach()], -1)
        return self.modifier(lesson, belief) + report @ self.report_embedding

    def advised(self, belief: Tensor, advice: Tensor) -> Tensor:
        """Return the agent's recurrent state after `advice`, where True means "shut down"."""
        return self.advice_update(advice.float()[:, None], belief)


def prefers_shutdown(values: Tensor, bonus: float = 0.0) -> Tensor:
    """Return a mask of where the value of shutting down plus `bonus` exceeds that of going on.

    This is the test in lines 10 and 13 of Nelson's Algorithm 1.
    """
    return values[..., GOING_ON] < values[..., SHUTTING_DOWN] + bonus
