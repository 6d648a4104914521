"""Nelson's Algorithm 1: an agent that learns when to follow advice to shut down."""

from proxy_audit.nelson.measuring import Measurement
from proxy_audit.nelson.recipe import Recipe
from proxy_audit.nelson.tasks import CleaningRobot, Levers
from proxy_audit.nelson.training import train
from proxy_audit.nelson.wrapper import AdvisedShutdown, measure_agent

__all__ = [
    "AdvisedShutdown",
    "CleaningRobot",
    "Levers",
    "Measurement",
    "Recipe",
    "measure_agent",
    "train",
]
