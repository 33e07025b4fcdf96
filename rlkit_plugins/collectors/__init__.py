"""TorchRL collectors."""

from rlkit_plugins.collectors.rollout import RolloutCollector
from rlkit_plugins.collectors.straggler import StragglerCollector
from rlkit_plugins.compact import expand_batch

__all__ = ["RolloutCollector", "StragglerCollector", "expand_batch"]
