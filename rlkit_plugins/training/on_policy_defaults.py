"""The defaults of PPO and A2C, which follow the env's spaces."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import A2CConfig, OnPolicyConfig, walk
from rlkit_plugins.training.env_assembly import (
    build_users_env,
    has_vector_emulator,
    is_atari,
    is_image,
    key_name,
    keys_named,
    observed_keys,
)
from rlkit_plugins.training.machine import fill_from_machine
from rlkit_plugins.training.memory import bytes_of, check_fits
from rlkit_plugins.training.worker_assembly import fill_workers

_BOOKKEEPING_BYTES = 30  # The reward, flags, log-probability, value and trajectory id.
_KINDS = ("discrete", "continuous", "images", "atari")
_BOTH: dict[str, tuple[Any, ...]] = {
    "env.normalize_observation": (False, True, True, False),
    "env.normalize_reward": (True, True, True, False),
    "env.reward_clip": (0.0, 0.0, 0.0, 1.0),
    "network.hidden": ([64, 64], [64, 64], [512], [512]),
    "network.shared": (False, False, True, True),
    "total_steps": (500_000, 1_000_000, 10_000_000, 10_000_000),
}
_PPO: dict[str, Any] = {
    "env.num_envs": 8,
    "rollout_length": (128, 256, 128, 128),
    "epochs": (4, 10, 4, 4),
    "minibatch_size": 256,
    "returns": "gae",
    "optimizer": "adam",
    "lr": (1e-3, 6e-4, 2.5e-4, 2.5e-4),
    "clip": (0.2, 0.2, 0.1, 0.1),
    "entropy_coeff": (0.01, 0.0, 0.01, 0.01),
    "normalize_advantage": True,
    "log_steps": 1,
}
_A2C: dict[str, Any] = {
    "env.num_envs": 16,
    "rollout_length": (8, 8, 5, 5),
    "returns": "n_step",
    "optimizer": "rmsprop",
    "lr": 7e-4,
    "entropy_coeff": (0.001, 0.0, 0.01, 0.01),
    "normalize_advantage": False,
    "log_steps": 2000,
}


def fill_on_policy(
    config: OnPolicyConfig, earlier: Mapping[str, Any] | None, training: bool
) -> None:
    if config.workers.used:
        # A worker holds single gymnasium envs, so an Atari game gets no vector emulator.
        config.env.options = {**config.env.options, "vectorization_mode": "sync"}
    kind, step_bytes = _fill_from_env(config, earlier)
    _fill_for_kind(config, kind)
    fill_workers(config)
    if training and config.episodes_per_batch is None:
        # The steps and the batch that is made of them exist at once.
        size, what = 2 * step_bytes * config.batch_size, f"A batch of {config.batch_size:,} steps"
        check_fits(size, config.device, what, "env.num_envs or rollout_length")
    fill_from_machine(config, config.batches * config.updates_per_batch)


def _fill_from_env(config: OnPolicyConfig, earlier: Mapping[str, Any] | None) -> tuple[str, int]:
    """Fill in what the network sees. Return the kind of env, and the bytes that a step needs."""
    env, network = config.env, config.network
    if has_vector_emulator(env):
        emulator = {"noop_max": 30, "fire_reset": True, "maxpool": True, "life_loss": True}
        # The emulator's threads resize for free, but a crop is given in the screen's own pixels.
        size = {} if any(env.crop) or env.transforms else {"size": list(env.image_size)}
        grey = env.grayscale and not env.transforms
        env.options = {**emulator, "grayscale": grey, **size, **env.options}
    probe = build_users_env(env, 1)
    specs = probe.observation_spec_unbatched
    if network.inputs is None:
        network.inputs = [key_name(key) for key in observed_keys(probe)]
    if not (inputs := keys_named(probe, network.inputs, "network.inputs")):
        raise UsageError("network.inputs must name at least one observation.")
    if env.images is None:
        images = [key for key in inputs if is_image(specs[key])]
        if earlier is not None and "images" not in earlier["env"]:
            # In a checkpoint with no such option, only these were images.
            images = [k for k in images if specs[k].dtype == torch.uint8 and specs[k].ndim == 3]
        env.images = [key_name(key) for key in images]
    continuous = probe.action_spec.dtype.is_floating_point
    step_bytes = _BOOKKEEPING_BYTES + bytes_of([probe.action_spec_unbatched])
    for key in inputs:
        stack = math.prod(env.image_size) * env.frames * specs[key].dtype.itemsize
        step_bytes += stack if key_name(key) in env.images else bytes_of([specs[key]])
    probe.close()
    if env.images:
        return "atari" if is_atari(env) else "images", step_bytes
    return "continuous" if continuous else "discrete", step_bytes


def _fill_for_kind(config: OnPolicyConfig, kind: str) -> None:
    if not config.has_critic:
        config.returns = config.returns or "monte_carlo"
        if config.returns != "monte_carlo" or config.episodes_per_batch is None:
            raise UsageError(
                "With critic=false nothing can stand in for the rest of an episode. "
                "Set episodes_per_batch, and returns=monte_carlo."
            )
    if not config.has_fixed_shapes:
        if config.compile is True:
            raise UsageError(
                "Whole episodes give every update another size, so compile=true would compile "
                "each anew. Use compile=false, or with PPO set minibatches."
            )
        config.compile = False
    if config.n_steps is not None:
        config.returns = config.returns or "n_step"
        if config.returns != "n_step":
            raise UsageError(f"n_steps applies to returns=n_step, not to {config.returns}.")
    defaults = _BOTH | (_A2C if isinstance(config, A2CConfig) else _PPO)
    for name, owner, item in walk(config):
        if name in defaults and getattr(owner, item.name) is None:
            value = defaults[name]
            chosen = value[_KINDS.index(kind)] if isinstance(value, tuple) else value
            setattr(owner, item.name, copy.copy(chosen))
    if config.returns == "n_step" and config.n_steps is None:
        config.n_steps = config.rollout_length
