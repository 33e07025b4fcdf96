"""What the network sees: the one rule that turns each of an env's observations into its input.

An entry's shape chooses its layers, and its dtype chooses its scale. Only a picture loses anything.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torchrl.data import Binary, TensorSpec
from torchrl.envs import Transform, TransformedEnv, UnsqueezeTransform

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_OF_LIFE, Key, as_path
from rlkit_plugins.modules.heads import action_units
from rlkit_plugins.space_features import ARRAYS, is_text
from rlkit_plugins.space_specs import classes_of
from rlkit_plugins.training.config import EnvConfig, OnPolicyConfig
from rlkit_plugins.training.input_kinds import (
    boards_among,
    flagged_codes,
    is_channels_first,
    is_grid,
    layout_of,
    pictures_among,
    spans,
)
from rlkit_plugins.transforms import CropResize, FrameStack, NormalizeObservation
from rlkit_plugins.transforms.to_vector import ToVector, WithFlags

_SMALLEST_DEVIATION = 1e-11  # Below the sizes of SI units, and above the rounding of float64.
_SMALLEST_FOR_NATURE_CNN = 36
_NATURE_CNN = [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
_SMALL_CNN = [[32, 4, 2], [64, 3, 2], [64, 3, 1]]
# What stock transforms add under their default names, which a policy is not meant to see.
_BOOKKEEPING = {"raw_reward", "step_count", "episode_reward", "is_init", "traj_count"}


def key_name(key: Key) -> str:
    """Return how a config spells ``key``."""
    return ".".join(as_path(key))


def keys_named(env: TransformedEnv, names: list[str], option: str) -> list[Key]:
    keys = {key_name(key): key for key in env.observation_keys}
    if unknown := [name for name in names if name not in keys]:
        raise UsageError(f"{option}: the env has no {unknown[0]!r}. It gives {list(keys)}.")
    return [keys[name] for name in names]


def choose_inputs(config: OnPolicyConfig, env: TransformedEnv, is_atari: bool) -> list[Key]:
    """Fill in the options that say what becomes of ``env``'s observations. Return those seen."""
    settings, network, specs = config.env, config.network, env.observation_spec_unbatched
    if network.inputs is None:
        own = set(env.base_env.observation_keys)
        hidden = {END_OF_LIFE, *getattr(env.base_env, "info_keys", ()), *(_BOOKKEEPING - own)}
        network.inputs = [key_name(key) for key in env.observation_keys if key not in hidden]
    if not (inputs := keys_named(env, network.inputs, "network.inputs")):
        raise UsageError("network.inputs must name at least one observation.")
    if settings.images is None:
        # Whoever crops or resizes has a picture in mind, however small.
        asked = any(settings.crop) or list(settings.image_size) != EnvConfig().image_size
        grids = [
            key
            for key in inputs
            if is_grid(specs[key]) or (asked and specs[key].ndim == 3 and spans(specs[key], 255))
            if key_name(key) not in (settings.grids or ())
        ]
        if is_atari:
            grids = [key for key in inputs if specs[key].ndim > 1]
        pictures = grids if is_atari or asked else pictures_among(env, grids, config)
        settings.images = [key_name(key) for key in grids if key in pictures]
        if settings.grids is None:
            settings.grids = [key_name(key) for key in grids if key not in pictures]
    settings.grids = settings.grids or []
    if both := {*settings.images} & {*settings.grids}:
        raise UsageError(f"{both.pop()!r} cannot be in both env.images and env.grids.")
    if settings.frames is None:
        settings.frames = 4 if settings.convolved else 1
    if settings.normalize_observation is None:
        settings.normalize_observation = True
    settings.observation_eps = settings.observation_eps or _SMALLEST_DEVIATION**2
    if settings.integers is None:
        settings.integers = "normalized" if settings.normalize_observation else "raw"
    if settings.codes is None:
        # A user's own trunk expects the board's shape.
        flagged = settings.integers == "normalized" and network.trunk is None
        vectors = [key for key in inputs if flagged and key_name(key) not in settings.convolved]
        settings.codes = [key_name(key) for key in boards_among(env, vectors, config)]
    if both := {*settings.codes} & {*settings.convolved}:
        raise UsageError(f"{both.pop()!r} is convolved, so it cannot be in env.codes.")
    if network.convolutions is None:
        sides = [
            x for k in keys_named(env, settings.grids, "env.grids") for x in layout_of(specs[k])[1:]
        ]
        sides += settings.image_size if settings.images else []
        small = min(sides, default=_SMALLEST_FOR_NATURE_CNN) < _SMALLEST_FOR_NATURE_CNN
        network.convolutions = [list(layer) for layer in (_SMALL_CNN if small else _NATURE_CNN)]
    return inputs


def _scaling(settings: EnvConfig, spec: TensorSpec) -> str:
    """Return how the numbers of an entry that is not a picture are scaled."""
    if classes_of(spec):
        return "one-hot"
    if spec.dtype.is_floating_point:
        return "normalised" if settings.normalize_observation else "unscaled"
    if isinstance(spec, Binary) or spec.dtype == torch.bool:
        return "0 or 1"
    if settings.integers == "normalized":
        return "centred and scaled"
    as_bytes = settings.integers == "bytes" and spec.dtype == torch.uint8
    return "divided by 255" if as_bytes else "unscaled"


def input_transforms(config: OnPolicyConfig, env: TransformedEnv) -> list[Transform]:
    """Return what turns the observations of ``env``, which has none of these yet, into inputs."""
    settings, specs = config.env, env.observation_spec_unbatched
    images = keys_named(env, settings.images, "env.images")
    grids = keys_named(env, settings.grids, "env.grids")
    others = [
        x for x in keys_named(env, config.network.inputs, "network.inputs") if x not in images
    ]
    chain = [part for key in images for part in _stacked(settings, key, specs[key], picture=True)]
    boards = keys_named(env, settings.codes, "env.codes")
    chain += [WithFlags(key, specs[key], flagged_codes(specs[key])) for key in boards]
    if floats := [key for key in others if _scaling(settings, specs[key]) == "normalised"]:
        chain.append(NormalizeObservation(eps=settings.observation_eps, in_keys=floats))
    if integers := [x for x in others if _scaling(settings, specs[x]) == "centred and scaled"]:
        # One is their smallest step, so a rare code needs no clip to keep it from growing large.
        chain.append(NormalizeObservation(clip=None, eps=1.0, in_keys=integers))
    chain += [part for key in grids for part in _stacked(settings, key, specs[key], picture=False)]
    for key in others if settings.frames > 1 and not settings.convolved else ():
        stack = FrameStack(settings.frames, settings.frame_padding, dim=-1, in_keys=[key])
        chain += [stack] if key in boards else [ToVector(key, specs[key]), stack]
    return chain


def _stacked(settings: EnvConfig, key: Key, spec: TensorSpec, *, picture: bool) -> list[Transform]:
    channels, *size = layout_of(spec)
    layout: dict[str, Any] = {"channels_first": is_channels_first(spec.shape), "in_keys": [key]}
    grey = settings.grayscale and channels == 3
    return [
        *([UnsqueezeTransform(-1, in_keys=[key])] if spec.ndim == 2 else []),
        CropResize(*((settings.image_size, settings.crop, grey) if picture else (size,)), **layout),
        FrameStack(settings.frames, settings.frame_padding, in_keys=[key]),
    ]


def bytes_a_step(settings: EnvConfig, key: Key, spec: TensorSpec) -> int:
    """Return the least memory that an entry takes in a batch."""
    if key_name(key) in settings.images:
        height, width = settings.image_size
        return height * width * settings.frames * spec.dtype.itemsize
    frames = settings.frames if key_name(key) in settings.grids or not settings.convolved else 1
    flags = len(flagged_codes(spec)) if key_name(key) in settings.codes else 0
    return frames * spec.shape.numel() * (1 + flags) * 4


def describe(config: OnPolicyConfig, env: TransformedEnv) -> Iterator[str]:
    """Yield a line for each input and one for the action. ``env`` has none of our transforms."""
    settings, specs = config.env, env.observation_spec_unbatched
    sources: Mapping[Key, Any] = getattr(env.base_env, "sources", {})
    stack = [f"the last {settings.frames} stacked"] if settings.frames > 1 else []
    for key in keys_named(env, config.network.inputs, "network.inputs"):
        spec, name = specs[key], key_name(key)
        if name in settings.images:
            steps = ["a picture", *["cropped"] * any(settings.crop)]
            steps += ["grey"] * (settings.grayscale and layout_of(spec)[0] in (1, 3))
            steps += ["×".join(map(str, settings.image_size)), *stack, "convolved"]
        elif name in settings.grids:
            steps = ["a grid at its own size", _scaling(settings, spec), *stack, "convolved"]
        else:
            steps = ["a vector" + " with a flag for each code" * (name in settings.codes)]
            steps += [_scaling(settings, spec), *([] if settings.convolved else stack)]
        yield f"Input {name}: {_kind(spec, sources.get(key))} → {', '.join(steps)}"
    action = env.action_spec_unbatched
    scaled = config.network.scale_actions and action.dtype.is_floating_point
    head = "a Gaussian" if action.dtype.is_floating_point else "a softmax"
    units = " in the scale of its bounds" if scaled and action_units(action) is not None else ""
    yield f"Action: {_kind(action, None)} from {head}{units}"


def _kind(spec: TensorSpec, source: Any) -> str:
    if source is not None and not isinstance(source, ARRAYS):
        return f"{'text' if is_text(source) else type(source).__name__} as {spec.shape[0]} numbers"
    shape = f" {list(spec.shape)}" if spec.ndim else ""
    if classes := classes_of(spec):
        return f"{classes} choices{shape}"
    same = source is not None and source.shape == spec.shape and not spec.dtype.is_floating_point
    dtype = source.dtype if source is not None and same else spec.dtype
    return f"{str(dtype).removeprefix('torch.')}{shape}"
