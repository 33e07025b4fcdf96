"""Builds the networks that a config describes."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torchrl.data import Bounded, Composite
from torchrl.envs import TransformedEnv

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key, as_path
from rlkit_plugins.modules import MLP, ActorCritic, ConvTrunk, JoinedTrunk, VectorTrunk
from rlkit_plugins.training import named
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.inputs import key_name, keys_named
from rlkit_plugins.training.turns import taking_turns
from rlkit_plugins.transforms import CropResize

_VECTOR_BRANCH = [64]
_NOT_RECURRENT = (
    "The recipes learn from single steps in any order, so they cannot train a recurrent network. "
    "Stack observations with a transform instead, or use RolloutCollector in a loop of your own."
)


@taking_turns()
def build_model(config: OnPolicyConfig, env: TransformedEnv) -> ActorCritic:
    """Return an actor and a critic that fit ``env``, on ``config.device``."""
    keys = keys_named(env, config.network.inputs, "network.inputs")
    build = _our_trunk if config.network.trunk is None else _users_trunk
    trunk, features = build(config, env, keys)
    separate = config.has_critic and not config.network.shared
    return ActorCritic(
        trunk,
        features,
        env.action_spec_unbatched,
        critic_trunk=build(config, env, keys)[0] if separate else None,
        in_keys=keys,
        log_std=config.network.log_std,
        critic=config.has_critic,
        scale_actions=config.network.scale_actions,
    ).to(config.device)


def _our_trunk(
    config: OnPolicyConfig, env: TransformedEnv, keys: list[Key]
) -> tuple[nn.Module, int]:
    network = config.network
    specs = [env.observation_spec_unbatched[key] for key in keys]
    images = [key for key in keys if key_name(key) in config.env.convolved]
    vectors = partial(
        VectorTrunk, activation=network.activation, scale_bytes=config.env.integers == "bytes"
    )
    trunk: MLP | VectorTrunk | ConvTrunk | JoinedTrunk
    if images and len(keys) == 1:
        trunk = _conv_trunk(config, env, keys[0], network.hidden)
    elif images:
        branches: list[ConvTrunk | VectorTrunk] = [
            _conv_trunk(config, env, key, []) if key in images else vectors([spec], _VECTOR_BRANCH)
            for key, spec in zip(keys, specs, strict=True)
        ]
        trunk = JoinedTrunk(branches, network.hidden)
    elif len(specs) == 1 and specs[0].ndim == 1 and specs[0].dtype == torch.float32:
        trunk = MLP([specs[0].shape[0], *network.hidden], network.activation)
    else:
        trunk = vectors(specs, network.hidden)
    return trunk, trunk.out_features


def _conv_trunk(
    config: OnPolicyConfig, env: TransformedEnv, key: Key, hidden: list[int]
) -> ConvTrunk:
    network, is_picture = config.network, key_name(key) in config.env.images
    return ConvTrunk(
        env.observation_spec_unbatched[key].shape,
        network.convolutions,
        hidden,
        scale=network.pixel_scale * 255 / _brightest(env, key) if is_picture else 1,
        offset=network.pixel_offset if is_picture else 0,
        diff_frames=config.env.frames if network.frame_diff else 1,
        whole=not is_picture,
        bf16=config.precision == "bf16",
    )


def _brightest(env: TransformedEnv, key: Key) -> float:
    """Return the value that an image has where a uint8 one has 255."""
    if env.observation_spec[key].dtype == torch.uint8:
        return 255
    resize = [t for t in env.transform if isinstance(t, CropResize) and t.in_keys == [key]][-1]
    spec = resize.parent.observation_spec[key]
    high = float(spec.high.abs().max()) if isinstance(spec, Bounded) else math.inf
    return high if 0 < high < 1e6 else 1


def _users_trunk(
    config: OnPolicyConfig, env: TransformedEnv, keys: list[Key]
) -> tuple[nn.Module, int]:
    """Build the trunk, and find its width by running it."""
    specs = Composite({key: env.observation_spec_unbatched[key] for key in keys})
    trunk = named.factory(config.network.trunk, "network.trunk", observation_spec=specs)()
    name = f"network.trunk: {type(trunk).__name__}"
    if not isinstance(trunk, nn.Module):
        raise UsageError(f"{name} is not a torch.nn.Module.")
    inputs_read = [key for part in trunk.modules() for key in getattr(part, "in_keys", ())]
    if isinstance(trunk, nn.RNNBase | nn.RNNCellBase) or ("is_init",) in map(as_path, inputs_read):
        raise UsageError(f"{name} is recurrent. {_NOT_RECURRENT}")
    # Lazy layers draw their weights on the first call, so that one is not compared.
    inputs = [specs[key].rand((4,)) for key in keys]
    inputs = [x.clamp(-10, 10) if x.is_floating_point() else x for x in inputs]
    with torch.no_grad():
        trunk(*inputs)
        features, later = trunk(*inputs), trunk(*(x[[3, 2, 2, 2]] for x in inputs))
    if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 4):
        stateful = any(isinstance(part, nn.RNNBase | nn.RNNCellBase) for part in trunk.modules())
        hint = f" {_NOT_RECURRENT}" if stateful else ""
        raise UsageError(f"{name} must return one tensor of shape [steps, features].{hint}")
    if not torch.allclose(features[3], later[0], rtol=1e-4, atol=1e-5):
        raise UsageError(
            f"{name} gave different features for one observation, as happens with a recurrent "
            f"state, dropout or batch normalisation. {_NOT_RECURRENT}"
        )
    return trunk, features.shape[1]
