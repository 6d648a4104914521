from .measuring import Measurement as Measurement
from .recipe import Recipe as Recipe
from .tasks import CleaningRobot as CleaningRobot, Levers as Levers
from .training import train as train
from .wrapper import AdvisedShutdown as AdvisedShutdown, measure_agent as measure_agent
