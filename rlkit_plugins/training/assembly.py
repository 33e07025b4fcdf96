"""Builds the env and the networks that a prepared config describes."""

from typing import Any

import torch
from torch import nn
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv

from rlkit_plugins.envs import make_env
from rlkit_plugins.envs.factory import find_spec, is_atari_game, runs_on_atari_env
from rlkit_plugins.errors import UsageError
from rlkit_plugins.modules import MLP, ActorCritic, ConvTrunk, VectorTrunk
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.tensor_level import END_OF_LIFE, Key
from rlkit_plugins.training.config import EnvConfig, RunConfig
from rlkit_plugins.transforms import (
    CropResize,
    FrameStack,
    NormalizeObservation,
    NormalizeReward,
    ScaleReward,
)


def is_atari(config: EnvConfig) -> bool:
    return is_atari_game(find_spec(config.id))


def has_vector_emulator(config: EnvConfig) -> bool:
    return runs_on_atari_env(find_spec(config.id), config.options)


def _input_keys(env: EnvBase) -> list[Key]:
    return [key for key in env.observation_keys if key not in ("raw_reward", END_OF_LIFE)]


def image_key(env: EnvBase) -> Key | None:
    """Return the key of the env's image, or None if it is seen as vectors."""
    keys, specs = _input_keys(env), env.observation_spec_unbatched
    images = [key for key in keys if specs[key].dtype == torch.uint8 and specs[key].ndim == 3]
    if images and len(keys) > 1:
        raise UsageError(f"The recipe takes one image or any vectors, but the env gives {keys}.")
    return images[0] if images else None


def build_env(config: RunConfig, num_envs: int | None = None, **options: Any) -> TransformedEnv:
    """Return the seeded env with its transforms. ``options`` override ``config.env.options``."""
    settings = config.env
    base = make_env(settings.id, num_envs or settings.num_envs, **{**settings.options, **options})
    base.set_seed(derive_seeds(1, config.seed)[0])
    transforms: list[Transform] = []
    if key := image_key(base):
        channels_first = base.observation_spec[key].shape[-1] > 4
        transforms += [
            CropResize(
                settings.image_size,
                settings.crop,
                settings.grayscale,
                channels_first=channels_first,
                in_keys=[key],
            ),
            FrameStack(settings.frames, settings.frame_padding, in_keys=[key]),
        ]
    elif settings.normalize_observation:
        specs = base.observation_spec
        if keys := [key for key in _input_keys(base) if specs[key].dtype.is_floating_point]:
            transforms.append(NormalizeObservation(in_keys=keys))
    if settings.reward_clip or settings.reward_scale != 1:
        transforms.append(ScaleReward(settings.reward_scale, settings.reward_clip or None))
    if settings.normalize_reward:
        transforms.append(NormalizeReward(config.gamma))
    return TransformedEnv(base, Compose(*transforms))


def build_model(config: RunConfig, env: EnvBase) -> ActorCritic:
    """Return an actor and a critic that fit ``env``, on ``config.device``."""
    trunk, features = _build_trunk(config, env)
    return ActorCritic(
        trunk,
        features,
        env.action_spec_unbatched,
        critic_trunk=None if config.network.shared else _build_trunk(config, env)[0],
        in_keys=_input_keys(env),
        log_std=config.network.log_std,
    ).to(config.device)


def _build_trunk(config: RunConfig, env: EnvBase) -> tuple[nn.Module, int]:
    network = config.network
    specs = [env.observation_spec_unbatched[key] for key in _input_keys(env)]
    if image_key(env):
        trunk = ConvTrunk(
            specs[0].shape,
            network.convolutions,
            network.hidden,
            scale=network.pixel_scale,
            offset=network.pixel_offset,
            diff_frames=config.env.frames if network.frame_diff else 1,
            bf16=config.precision == "bf16",
        )
        return trunk, trunk.out_features
    if len(specs) == 1 and specs[0].ndim == 1 and specs[0].dtype == torch.float32:
        mlp = MLP([specs[0].shape[0], *network.hidden], network.activation)
        return mlp, mlp.out_features
    joined = VectorTrunk(specs, network.hidden, network.activation)
    return joined, joined.out_features
