"""Builds the env that a config describes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from torchrl.data import TensorSpec
from torchrl.envs import Compose, FrameSkipTransform, Transform, TransformedEnv, UnsqueezeTransform

from rlkit_plugins.envs import make_env
from rlkit_plugins.envs.factory import find_spec, is_atari_game, runs_on_atari_env
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_OF_LIFE, SUCCESS, Key, as_path
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training import named
from rlkit_plugins.training.config import EnvConfig, OnPolicyConfig
from rlkit_plugins.transforms import (
    CropResize,
    FrameStack,
    NormalizeObservation,
    NormalizeReward,
    ScaleReward,
)

# What stock transforms add under their default names, which a policy is not meant to see.
_BOOKKEEPING = {"raw_reward", "step_count", "episode_reward", "is_init", "traj_count"}
_SMALLEST_IMAGE_SIDE = 32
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


def key_name(key: Key) -> str:
    """Return how a config spells ``key``."""
    return ".".join(as_path(key))


def keys_named(env: TransformedEnv, names: list[str], option: str) -> list[Key]:
    keys = {key_name(key): key for key in env.observation_keys}
    if unknown := [name for name in names if name not in keys]:
        raise UsageError(f"{option}: the env has no {unknown[0]!r}. It gives {list(keys)}.")
    return [keys[name] for name in names]


def observed_keys(env: TransformedEnv) -> list[Key]:
    """Return the observations that a policy sees unless the config says otherwise."""
    own = set(env.base_env.observation_keys)
    hidden = {END_OF_LIFE, *getattr(env.base_env, "info_keys", ()), *(_BOOKKEEPING - own)}
    return [key for key in env.observation_keys if key not in hidden]


def is_image(spec: TensorSpec) -> bool:
    """Whether one env's ``spec`` is bytes in three dims, or a large grid with few channels."""
    sides = sorted(spec.shape)
    if spec.dtype == torch.uint8 and len(sides) == 3:
        return True
    grid = len(sides) == 2 or (len(sides) == 3 and sides[0] < _SMALLEST_IMAGE_SIDE)
    numeric = spec.dtype == torch.uint8 or spec.dtype.is_floating_point
    return grid and numeric and _is_large(sides)


def _is_large(shape: Sequence[int]) -> bool:
    return sum(side >= _SMALLEST_IMAGE_SIDE for side in shape) >= 2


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
    specs = env.observation_spec_unbatched
    images = keys_named(env, settings.images, "env.images")
    transforms = [part for key in images for part in _image_chain(settings, key, specs[key])]
    inputs = keys_named(env, config.network.inputs, "network.inputs")
    vectors = [key for key in inputs if key not in images and specs[key].dtype.is_floating_point]
    if settings.normalize_observation and vectors:
        transforms.append(NormalizeObservation(in_keys=vectors))
    if settings.reward_clip or settings.reward_scale != 1:
        transforms.append(ScaleReward(settings.reward_scale, settings.reward_clip or None))
    if settings.normalize_reward:
        transforms.append(NormalizeReward(config.gamma))
    for transform in transforms:
        env.append_transform(transform)
    return env


def _image_chain(config: EnvConfig, key: Key, spec: TensorSpec) -> list[Transform]:
    chain: list[Transform] = []
    shape = tuple(spec.shape)
    if len(shape) == 2:
        chain.append(UnsqueezeTransform(-1, in_keys=[key]))
        shape = (*shape, 1)
    channels_first = shape[-1] > 4 and shape[0] < shape[-1]
    colour = shape[0 if channels_first else -1] == 3
    return [
        *chain,
        CropResize(
            config.image_size,
            config.crop,
            config.grayscale and colour,
            channels_first=channels_first,
            in_keys=[key],
        ),
        FrameStack(config.frames, config.frame_padding, in_keys=[key]),
    ]


def evaluation_options(config: OnPolicyConfig) -> dict[str, Any]:
    """Return how the evaluation env differs from the training one."""
    if has_vector_emulator(config.env):
        return {"noop_max": config.env.options.get("noop_max") or 30}
    # A greedy policy can stay in an episode for ever.
    limit = config.env.options.get("max_episode_steps", find_spec(config.env.id).max_episode_steps)
    return {} if limit or is_atari(config.env) else {"max_episode_steps": config.eval.max_steps}
