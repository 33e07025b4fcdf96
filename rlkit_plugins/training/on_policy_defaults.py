"""The defaults of PPO and A2C, which follow the env's spaces."""

import contextlib
import copy
import re
from collections.abc import Mapping
from typing import Any

from rlkit_plugins.envs.atari_game import PREPROCESSING
from rlkit_plugins.envs.factory import find_spec
from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import A2CConfig, EnvConfig, OnPolicyConfig, walk
from rlkit_plugins.training.env_assembly import (
    build_users_env,
    check_instances,
    is_atari,
    trial_error,
)
from rlkit_plugins.training.inputs import bytes_a_step, choose_inputs, describe
from rlkit_plugins.training.machine import fill_from_machine
from rlkit_plugins.training.memory import bytes_of, check_fits
from rlkit_plugins.training.worker_assembly import fill_workers

_GAME_OPTIONS = ("frameskip", *PREPROCESSING)
_PREPROCESSES = "AtariPreprocessing|AtariWrapper"  # gymnasium's and SB3's wrappers that do.
_BOOKKEEPING_BYTES = 30  # The reward, flags, log-probability, value and trajectory id.
_KINDS = ("discrete", "continuous", "grids", "images", "atari")
_BOTH: dict[str, Any] = {
    "network.scale_actions": True,
    "env.normalize_reward": (True, True, True, True, False),
    "env.reward_clip": (0.0, 0.0, 0.0, 0.0, 1.0),
    "network.hidden": ([64, 64], [64, 64], [512], [512], [512]),
    "network.shared": (False, False, True, True, True),
    "total_steps": (500_000, 1_000_000, 10_000_000, 10_000_000, 10_000_000),
}
_PPO: dict[str, Any] = {
    "env.num_envs": 8,
    "rollout_length": (128, 256, 32, 128, 128),
    "epochs": (4, 10, 4, 4, 4),
    "minibatch_size": (256, 256, 128, 256, 256),
    "returns": "gae",
    "optimizer": "adam",
    "lr": (1e-3, 6e-4, 5e-4, 2.5e-4, 2.5e-4),
    "clip": (0.2, 0.2, 0.2, 0.1, 0.1),
    "entropy_coeff": (0.01, 0.0, 0.01, 0.01, 0.01),
    "normalize_advantage": True,
    "log_steps": 1,
}
_A2C: dict[str, Any] = {
    "env.num_envs": 16,
    "rollout_length": (8, 8, 5, 5, 5),
    "returns": "n_step",
    "optimizer": "rmsprop",
    "lr": 7e-4,
    "entropy_coeff": (0.001, 0.0, 0.01, 0.01, 0.01),
    "normalize_advantage": False,
    "log_steps": 2000,
}


def fill_on_policy(config: OnPolicyConfig, own: Mapping[str, Any] | None, training: bool) -> None:
    """``own`` is the stored config of the run that this one continues."""
    if config.workers.used:
        # A worker holds single gymnasium envs, so an Atari game gets no vector emulator.
        config.env.options = {**config.env.options, "vectorization_mode": "sync"}
    if atari := is_atari(config.env):
        config.env.options = _preprocessing(config.env, own) | config.env.options
    with contextlib.ExitStack() as stack:
        probe = build_users_env(config.env, 1)
        stack.callback(probe.close, raise_if_closed=False)
        inputs = choose_inputs(config, probe, atari)
        specs, action = probe.observation_spec_unbatched, probe.action_spec_unbatched
        continuous = action.dtype.is_floating_point
        if config.env.images:
            _fill_for_kind(config, "atari" if atari else "images")
        elif config.env.grids:
            _fill_for_kind(config, "grids")
        else:
            _fill_for_kind(config, "continuous" if continuous else "discrete")
        if config.eval.actions == "auto":
            config.eval.actions = "greedy" if continuous else "sampled"
        fill_workers(config)
        if training and config.episodes_per_batch is None:
            step = _BOOKKEEPING_BYTES + bytes_of([action])
            step += sum(bytes_a_step(config.env, key, specs[key]) for key in inputs)
            # The steps and the batch that is made of them exist at once.
            size, what = 2 * step * config.batch_size, f"A batch of {config.batch_size:,} steps"
            check_fits(size, config.device, what, "env.num_envs or rollout_length")
        fill_from_machine(config, config.batches * config.updates_per_batch)
        if training:
            if not config.workers.used and (error := check_instances(config, probe)):
                probe.close()
                _fit_to_one_instance(config, error)
            print(*describe(config, probe), *_describe_game(config.env), sep="\n")


def _preprocessing(env: EnvConfig, own: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return an Atari game's default options. A run keeps those that it began with."""
    if own is not None:
        return {k: x for k, x in own["env"]["options"].items() if k in _GAME_OPTIONS}
    if re.search(_PREPROCESSES, wrappers := str(env.wrappers)):
        return {} if re.search(r"frame_skip': 1\b", wrappers) else {"frameskip": 1}
    options: dict[str, Any] = {"noop_max": 30, "fire_reset": True, "life_loss": True}
    if "MaxAndSkip" in wrappers:
        return options | {"frameskip": 1}
    settings = {**find_spec(env.id).kwargs, **env.options}
    if settings.get("frameskip") == env.action_repeat == 1:
        options["frameskip"] = 4
    if settings.get("obs_type") == "ram" or settings.get("sound_obs"):
        return options
    # The user's own code expects the full colour screen, and a crop is in the screen's pixels.
    untouched = not (env.wrappers or env.transforms)
    size = {"size": list(env.image_size)} if untouched and not any(env.crop) else {}
    return options | {"maxpool": True, "grayscale": env.grayscale and untouched} | size


def _describe_game(env: EnvConfig) -> list[str]:
    if not is_atari(env):
        return []
    settings = {**find_spec(env.id).kwargs, **env.options}
    shown = [k for k in (*_GAME_OPTIONS, "repeat_action_probability") if k in settings]
    return [f"Atari: {', '.join(f'{k}={settings[k]}'.lower() for k in shown)}"]


def _fit_to_one_instance(config: OnPolicyConfig, error: str) -> None:
    """Evaluate only at the end, in one env, once the training env is closed."""
    cause = f"{config.env.id} cannot run twice in one process ({error})"
    if trial_error(config):
        raise UsageError(
            f"{cause}, even after the first is closed. Have its close() free the simulator, or "
            "start the simulator once, in the env's module, and train on env.num_envs=1."
        )
    during = config.eval.every or config.eval.gif_every or config.eval.gif_every_episodes
    if config.env.num_envs > 1 or during or config.target_return is not None:
        raise UsageError(
            f"{cause}. Add workers.backend=process, which gives each copy a process, or train on "
            "env.num_envs=1 with no evaluation or GIF before the end."
        )
    config.eval.every, config.eval.episodes = 0, 1
    print(f"{cause}, so it is evaluated only at the end.")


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
