"""Networks, and policies built from them out of stock TorchRL modules."""

from rlkit_plugins.modules.networks import MLP, ConvTrunk, VectorTrunk
from rlkit_plugins.modules.policies import ActorCritic

__all__ = ["MLP", "ActorCritic", "ConvTrunk", "VectorTrunk"]
