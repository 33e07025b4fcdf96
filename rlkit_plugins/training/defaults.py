"""Turns every open choice of a config into a value, from the env's spaces and the machine."""

import copy
import importlib.util
import math
from typing import Any

import torch

from rlkit_plugins.capture import has_compiler
from rlkit_plugins.envs import make_env
from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.assembly import has_vector_emulator, image_key, is_atari
from rlkit_plugins.training.checkpoints import find_checkpoint
from rlkit_plugins.training.config import PPOConfig, check_ranges, walk
from rlkit_plugins.training.folder import choose_run_dir
from rlkit_plugins.training.process import set_up_process

_DISCRETE: dict[str, Any] = {
    "env.num_envs": 8,
    "env.normalize_observation": False,
    "env.normalize_reward": True,
    "env.reward_clip": 0.0,
    "network.hidden": [64, 64],
    "network.shared": False,
    "total_steps": 500_000,
    "rollout_length": 128,
    "epochs": 4,
    "minibatch_size": 256,
    "lr": 1e-3,
    "clip": 0.2,
    "entropy_coeff": 0.01,
}
_CONTINUOUS = _DISCRETE | {
    "env.normalize_observation": True,
    "total_steps": 1_000_000,
    "rollout_length": 256,
    "epochs": 10,
    "lr": 6e-4,
    "entropy_coeff": 0.0,
}
_PIXELS = _DISCRETE | {
    "network.hidden": [512],
    "network.shared": True,
    "total_steps": 10_000_000,
    "lr": 2.5e-4,
    "clip": 0.1,
}
_ATARI = _PIXELS | {"env.normalize_reward": False, "env.reward_clip": 1.0}

# Compiling takes about as long as it saves over this many updates.
_UPDATES_TO_REPAY_COMPILING = 20_000


def prepare(config: PPOConfig) -> PPOConfig:
    """Return a checked copy of ``config`` with nothing left open, and set up the process for it.

    That seeds Python, numpy and torch, sets torch's thread count, and tunes the allocator.
    """
    config = copy.deepcopy(config)
    check_ranges(config)
    if config.env.id is None:
        raise UsageError("Name an env with env.id=..., or choose a preset.")
    config.device = _choose_device(config.device)
    config.run_dir = str(choose_run_dir(config.run_dir, config.env.id, config.seed))
    if config.init_from is not None:
        config.init_from = str(find_checkpoint(config.init_from))
    pixels = _fill_from_env(config)
    _fill_from_machine(config, pixels)
    set_up_process(config.seed, config.threads)
    return config


def _fill_from_env(config: PPOConfig) -> bool:
    """Fill in the defaults for this kind of env, and return whether it is seen as images."""
    env = config.env
    if has_vector_emulator(env):
        defaults = _ATARI
        emulator = {"noop_max": 30, "fire_reset": True, "maxpool": True, "life_loss": True}
        # The emulator's threads resize for free, but a crop is given in the screen's own pixels.
        size = {} if any(env.crop) else {"size": list(env.image_size)}
        env.options = {**emulator, "grayscale": env.grayscale, **size, **env.options}
    else:
        probe = make_env(env.id, 1, **env.options)
        continuous = probe.action_spec.dtype.is_floating_point
        if image_key(probe):
            defaults = _ATARI if is_atari(env) else _PIXELS
        else:
            defaults = _CONTINUOUS if continuous else _DISCRETE
        probe.close()
    for name, owner, item in walk(config):
        if name in defaults and getattr(owner, item.name) is None:
            setattr(owner, item.name, copy.copy(defaults[name]))
    if config.eval.every is None:
        config.eval.every = math.ceil(config.total_steps / 10)
    if config.target_return is not None and not config.eval.every:
        raise UsageError("target_return is checked at evaluations, so eval.every must not be 0.")
    return defaults is _ATARI or defaults is _PIXELS


def _fill_from_machine(config: PPOConfig, pixels: bool) -> None:
    cuda = config.device != "cpu"
    if config.threads is None:
        # Small networks are bound by Python, and more threads only get in each other's way.
        small = not pixels and max(config.network.hidden or [0]) < 256
        config.threads = 1 if small or cuda else torch.get_num_threads()
    if config.acting_threads is None:
        # Idle torch threads spin on the emulator's cores, which only a large network repays.
        large = max(config.network.hidden or [0]) >= 512
        config.acting_threads = config.threads if large else 1
    if config.precision == "auto":
        config.precision = "bf16" if pixels and _has_bf16(cuda) else "fp32"
    elif config.precision == "bf16" and not pixels:
        raise UsageError(
            "precision=bf16 applies to convolutional trunks, and this env has no images."
        )
    can_compile = has_compiler() and (not cuda or importlib.util.find_spec("triton") is not None)
    if config.compile == "auto":
        updates = config.total_steps * config.epochs / config.minibatch_size
        # Convolutions on a CPU run in the same library either way.
        pays = updates >= _UPDATES_TO_REPAY_COMPILING and (cuda or not pixels)
        config.compile = can_compile and pays
    elif config.compile and not can_compile:
        raise UsageError(
            "compile=true needs a C++ compiler, and Triton on a GPU. Use compile=false."
        )


def _has_bf16(cuda: bool) -> bool:
    if cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def _choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (index and not index.isdigit())):
        raise UsageError(f"device={name} must be auto, cpu, cuda or cuda:N.")
    if kind == "cuda":
        if int(index or 0) >= (count := torch.cuda.device_count()):
            raise UsageError(f"device={name}, but torch finds {count} GPUs. Use device=cpu.")
        # CUDA graphs are captured on the current device.
        torch.cuda.set_device(int(index or 0))
    return name
