"""TorchRL collectors."""

from rlkit_plugins.collectors.n_step import NStepTransitions
from rlkit_plugins.collectors.rollout import RolloutCollector
from rlkit_plugins.compact import expand_batch

__all__ = ["NStepTransitions", "RolloutCollector", "expand_batch"]
