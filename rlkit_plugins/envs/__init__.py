"""Batched TorchRL envs over other libraries' simulators."""

from rlkit_plugins.envs.atari import AtariEnv
from rlkit_plugins.envs.factory import make_env
from rlkit_plugins.envs.gym_vector import GymVectorEnv
from rlkit_plugins.envs.vmas.env import FastVmasEnv

__all__ = ["AtariEnv", "FastVmasEnv", "GymVectorEnv", "make_env"]
