"""Builds the env that a config describes."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from torchrl.envs import Compose, FrameSkipTransform, Transform, TransformedEnv

from rlkit_plugins.envs import make_env
from rlkit_plugins.envs.factory import find_spec, is_atari_game, runs_on_atari_env
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import SUCCESS
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training import named
from rlkit_plugins.training.config import EnvConfig, OnPolicyConfig
from rlkit_plugins.training.input_kinds import SMALLEST_SIDE
from rlkit_plugins.training.inputs import input_transforms
from rlkit_plugins.training.turns import taking_turns
from rlkit_plugins.transforms import (
    NormalizeReward,
    ScaleReward,
)

_ATARI_STEPS = 27_000  # Half an hour, at four frames a step.
_MANY_AT_ONCE = ("gymnasium.envs.", "ale_py.", "rlkit_plugins.")
_INEXACT = {
    gym.wrappers.NormalizeObservation: "keeps statistics that evaluation and checkpoints would "
    "lack. Use env.normalize_observation=true",
    gym.wrappers.NormalizeReward: "would change the logged scores. Use env.normalize_reward=true",
    gym.wrappers.Autoreset: "invents a step between episodes. Envs are reset without it",
    FrameSkipTransform: "steps past the ends of episodes. Use env.action_repeat",
}


def is_atari(config: EnvConfig) -> bool:
    return is_atari_game(find_spec(config.id))


def has_vector_emulator(config: EnvConfig) -> bool:
    return not config.wrappers and runs_on_atari_env(find_spec(config.id), config.options)


def time_limit(config: EnvConfig) -> int | None:
    """Return the most steps that the simulator allows an episode, if it says."""
    spec = find_spec(config.id)
    limit = config.options.get("max_episode_steps", spec.max_episode_steps)
    if limit is not None and limit > 0:
        return limit
    return _ATARI_STEPS if is_atari_game(spec) else None


def _is_large(shape: Sequence[int]) -> bool:
    return sum(side >= SMALLEST_SIDE for side in shape) >= 2


def build_users_env(config: EnvConfig, num_envs: int, **options: Any) -> TransformedEnv:
    """Return the simulator with the user's own wrappers and transforms, and none of ours."""
    wrappers = [named.factory(entry, "env.wrappers", wraps=True) for entry in config.wrappers]
    transforms = [
        named.factory(entry, "env.transforms", reduce_batch_dims=True)
        for entry in config.transforms
    ]
    _check_parts(wrappers, transforms)
    # A scale of 1 saves the env's own reward before a user's transform can change it.
    chain = [ScaleReward(), *(make() for make in transforms)] if transforms else []
    if strays := [part for part in chain if not isinstance(part, Transform)]:
        raise UsageError(f"env.transforms: {type(strays[0]).__name__} is not a TorchRL Transform.")
    if misplaced := {"wrappers", "action_repeat", "num_envs", "id"} & set(config.options):
        raise UsageError(f"env.options cannot set {(name := misplaced.pop())}. Use env.{name}.")
    base = make_env(
        config.id,
        num_envs,
        wrappers=wrappers,
        action_repeat=config.action_repeat,
        info_keys=[SUCCESS],
        **{**config.options, **options},
    )
    if torch.get_default_dtype() != torch.float32:
        raise UsageError(
            f"torch's default dtype has been set to {torch.get_default_dtype()} for the whole "
            "process, and the recipes need float32. Give the env's own tensors a dtype instead."
        )
    if gym.wrappers.FrameStackObservation in (part.func for part in wrappers) and any(
        _is_large(spec.shape[1:]) for spec in base.observation_spec_unbatched.values(True, True)
    ):
        raise UsageError(
            "FrameStackObservation would have frames taken for colours. Use env.frames."
        )
    return TransformedEnv(base, Compose(*chain))


def _check_parts(wrappers: list[partial[Any]], transforms: list[partial[Any]]) -> None:
    """Refuse those that would give wrong transitions, scores or evaluations."""
    if any(part.keywords.get("reduce_batch_dims") is False for part in transforms):
        raise UsageError(
            "Statistics for each env apart cannot be evaluated. Leave out reduce_batch_dims."
        )
    for part in (*wrappers, *transforms):
        if part.func in _INEXACT:
            raise UsageError(f"{part.func.__name__} {_INEXACT[part.func]}.")
    for wrapper in (part.func for part in wrappers if isinstance(part.func, type)):
        if not issubclass(wrapper, gym.Wrapper):
            raise UsageError(
                f"env.wrappers: {wrapper.__name__} is not a gymnasium wrapper of one env."
            )


@taking_turns()
def build_env(
    config: OnPolicyConfig, num_envs: int | None = None, **options: Any
) -> TransformedEnv:
    """Return the seeded env with its transforms. ``options`` override ``config.env.options``.

    Only the training env, the one built without ``num_envs``, is shown by ``env.watch``. A run with
    workers has one simulator here, for its spaces; their steps go through the transforms.
    """
    settings = config.env
    num_envs = 1 if config.workers.used else num_envs
    watched = settings.watch and num_envs is None
    if watched and not has_vector_emulator(settings):
        options = {"render_mode": "rgb_array", **options}
    env = build_users_env(settings, num_envs or settings.num_envs, **options)
    env.base_env.set_seed(derive_seeds(1, config.seed)[0])
    if watched:
        env.base_env.watch(settings.id)
    transforms = input_transforms(config, env)
    if settings.reward_clip or settings.reward_scale != 1:
        transforms.append(ScaleReward(settings.reward_scale, settings.reward_clip or None))
    if settings.normalize_reward:
        transforms.append(NormalizeReward(config.gamma))
    for transform in transforms:
        env.append_transform(transform)
    return env


def evaluation_options(config: OnPolicyConfig) -> dict[str, Any]:
    """Return how the evaluation env differs from the training one."""
    if is_atari(config.env) and "noop_max" in config.env.options:
        return {"noop_max": config.env.options["noop_max"] or 30}
    return {}


def check_instances(config: OnPolicyConfig, first: TransformedEnv) -> str | None:
    """Return the error that a second simulator gives beside ``first``, if it gives one."""
    if str(find_spec(config.env.id).entry_point).startswith(_MANY_AT_ONCE):
        return None
    first.base_env.reset()
    return trial_error(config)


def trial_error(config: OnPolicyConfig) -> str | None:
    """Make, reset and close one more simulator. Return the error that it gives, if any."""
    try:
        with contextlib.closing(build_users_env(config.env, 1)) as env:
            env.base_env.reset()
    except UsageError:
        raise  # It names its own cause, which is not the number of simulators.
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
