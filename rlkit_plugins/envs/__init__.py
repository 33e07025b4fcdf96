"""Batched TorchRL envs over other libraries' simulators."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlkit_plugins.envs.atari import AtariEnv
    from rlkit_plugins.envs.factory import make_env
    from rlkit_plugins.envs.gym_vector import GymVectorEnv
    from rlkit_plugins.envs.vmas.env import FastVmasEnv

__all__ = ["AtariEnv", "FastVmasEnv", "GymVectorEnv", "make_env"]


def __getattr__(name: str) -> Any:
    # Workers import this package's gymnasium envs and wrappers, and would pay for torch too.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.factory"), name)
