"""TorchRL transforms. Each works in an env, a replay buffer or a network."""

from rlkit_plugins.transforms.crop_resize import CropResize
from rlkit_plugins.transforms.frame_diff import FrameDiff
from rlkit_plugins.transforms.frame_stack import FrameStack
from rlkit_plugins.transforms.observation import NormalizeObservation
from rlkit_plugins.transforms.reward import NormalizeReward, ScaleReward

__all__ = [
    "CropResize",
    "FrameDiff",
    "FrameStack",
    "NormalizeObservation",
    "NormalizeReward",
    "ScaleReward",
]
