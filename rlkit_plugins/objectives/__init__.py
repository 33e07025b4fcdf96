"""TorchRL losses and value estimators."""

from rlkit_plugins.objectives.a2c import FusedA2CLoss
from rlkit_plugins.objectives.advantage import GAE, MonteCarloReturns, NStepReturns
from rlkit_plugins.objectives.dqn import MultiAgentDQNLoss
from rlkit_plugins.objectives.ppo import FusedPPOLoss

__all__ = [
    "GAE",
    "FusedA2CLoss",
    "FusedPPOLoss",
    "MonteCarloReturns",
    "MultiAgentDQNLoss",
    "NStepReturns",
]
