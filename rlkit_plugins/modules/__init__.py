"""Networks, and policies built from them out of stock TorchRL modules."""

from rlkit_plugins.modules.networks import MLP, ConvTrunk, JoinedTrunk, VectorTrunk
from rlkit_plugins.modules.policies import ActorCritic
from rlkit_plugins.modules.q_networks import EpsilonGreedy, GroupQ, MultiAgentQ
from rlkit_plugins.modules.slow_copy import SlowCopy

__all__ = [
    "MLP",
    "ActorCritic",
    "ConvTrunk",
    "EpsilonGreedy",
    "GroupQ",
    "JoinedTrunk",
    "MultiAgentQ",
    "SlowCopy",
    "VectorTrunk",
]
