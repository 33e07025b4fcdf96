"""TorchRL losses and value estimators."""

from rlkit_plugins.objectives.advantage import GAE
from rlkit_plugins.objectives.ppo import FusedPPOLoss

__all__ = ["GAE", "FusedPPOLoss"]
