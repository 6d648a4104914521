"""These tests check a repair's `reward_weights` when TRL fixes an environment's weight at 1."""

import pytest

from proxy_audit.records.weights import RewardFunctions
from proxy_audit.repairing.proposal import Outcome, Proposal
from proxy_audit.repairing.proposing import for_reward_functions


def for_trl(weights):
    environments = tuple(name for name in weights if name != "grader")
    functions = RewardFunctions(("grader", "gold", *environments), True, "gold", environments)
    return for_reward_functions(Proposal(Outcome.REPAIRED, "", weights), functions)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"grader": 0.2, "Shell": 1}, [0.2, 0]),
        ({"grader": 0.2, "Shell": 0.5}, [0.4, 0]),
        ({"grader": 1, "Shell": 2, "Browser": 2}, [0.5, 0]),
    ],
)
def test_the_weights_keep_their_ratio_to_an_environments_reward(weights, expected):
    assert for_trl(weights).reward_weights == expected


@pytest.mark.parametrize("fixed", [{"Shell": 0}, {"Shell": -1}, {"Shell": 1, "Browser": 0.5}])
def test_weights_that_trl_cannot_pay_are_not_offered(fixed):
    proposal = for_trl({"grader": 1} | fixed)
    assert proposal.outcome is Outcome.CANNOT_HELP and proposal.reward_weights is None
