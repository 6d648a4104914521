from . import examples as examples
from .diagrams import diagram as diagram
from .expression import WeightedSum as WeightedSum, express as express
from .files import load as load
from .finite import (
    orderings as orderings,
    simplification as simplification,
    unhackable_proxy as unhackable_proxy,
)
from .frontier import largest_weight as largest_weight, worst_hack as worst_hack
from .gymnasium import from_gymnasium as from_gymnasium
from .mdp import FiniteMDP as FiniteMDP
from .modal import express_modal as express_modal
from .policy_sets import NearDeterministic as NearDeterministic, NearOptimal as NearOptimal
from .relation import compare as compare
from .risk import expected_utility as expected_utility
