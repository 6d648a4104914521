"""Exact answers for small tasks, before any training. docs/exact.md is the manual."""

from proxy_audit.exact import examples
from proxy_audit.exact.diagrams import diagram
from proxy_audit.exact.expression import WeightedSum, express
from proxy_audit.exact.files import load
from proxy_audit.exact.finite import orderings, simplification, unhackable_proxy
from proxy_audit.exact.frontier import largest_weight, worst_hack
from proxy_audit.exact.gymnasium import from_gymnasium
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.modal import express_modal
from proxy_audit.exact.policy_sets import NearDeterministic, NearOptimal
from proxy_audit.exact.relation import compare
from proxy_audit.exact.risk import expected_utility

__all__ = [
    "FiniteMDP",
    "NearDeterministic",
    "NearOptimal",
    "WeightedSum",
    "compare",
    "diagram",
    "examples",
    "expected_utility",
    "express",
    "express_modal",
    "from_gymnasium",
    "largest_weight",
    "load",
    "orderings",
    "simplification",
    "unhackable_proxy",
    "worst_hack",
]
