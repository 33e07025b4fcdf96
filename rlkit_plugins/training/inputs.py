"""What the network sees: the one rule that turns each of an env's observations into its input.

An entry's shape chooses its layers, and its dtype chooses its scale. Only a picture loses anything.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torchrl.data import Binary, Bounded, TensorSpec
from torchrl.envs import Transform, TransformedEnv, UnsqueezeTransform

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_OF_LIFE, Key, as_path
from rlkit_plugins.modules.heads import action_units
from rlkit_plugins.space_features import ARRAYS, is_text
from rlkit_plugins.space_specs import classes_of
from rlkit_plugins.training.config import EnvConfig, OnPolicyConfig
from rlkit_plugins.training.playing import own_random_stream
from rlkit_plugins.transforms import CropResize, FrameStack, NormalizeObservation
from rlkit_plugins.transforms.to_vector import ToVector

SMALLEST_SIDE = 32  # Of anything that gets convolutions.
_MOST_CODES, _LARGEST_MAP, _STEPS_PAST_A_BLANK = 32, 84, 8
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


def _channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[-1] > 4 and shape[0] < shape[-1]


def _layout(spec: TensorSpec) -> tuple[int, int, int]:
    """Return the channels, height and width of a spec of two or three dims."""
    shape = tuple(spec.shape)
    if len(shape) not in (2, 3):
        raise UsageError(f"An image or a grid has two or three dims, not the shape {list(shape)}.")
    first, second, third = (*shape, 1)[:3]
    return (first, second, third) if _channels_first(shape) else (third, first, second)


def _spans(spec: TensorSpec, high: float | None = None) -> bool:
    """Whether every entry runs from 0 to one finite bound, which is ``high`` if that is given."""
    if not isinstance(spec, Bounded):
        return False
    top = spec.high.flatten()[0].item() if high is None else high
    return bool((spec.low == 0).all() and (spec.high == top).all()) and top < 1e9


def _is_grid(spec: TensorSpec) -> bool:
    """Whether it is large, and laid out in space. A table of unlike floats is not."""
    if spec.ndim not in (2, 3) or classes_of(spec):
        return False
    channels, *sides = _layout(spec)
    is_table = spec.ndim == 2 and spec.dtype.is_floating_point and not _spans(spec)
    return min(sides) >= SMALLEST_SIDE and channels < min(sides) and not is_table


def _has_levels(spec: TensorSpec) -> bool:
    return _is_grid(spec) and _spans(spec, 255) and _layout(spec)[0] in (1, 3, 4)


def _pictures(env: TransformedEnv, grids: list[Key], config: OnPolicyConfig) -> list[Key]:
    """Return the grids that hold levels of light, or that a user's transform made from such."""
    own, specs = env.base_env.observation_spec_unbatched, env.observation_spec_unbatched
    made = [key for key in grids if key not in own.keys(True) and _has_levels(specs[key])]
    given = [key for key in grids if key in own.keys(True) and _has_levels(own[key])]
    if not given or config.workers.backend == "ray":  # Its simulators may not run on this machine.
        return made + given
    env.base_env.set_seed(0)
    frames = env.base_env.reset()
    if not all(frames[key].any() for key in given):
        with own_random_stream(0):
            frames = env.base_env.rollout(_STEPS_PAST_A_BLANK, break_when_any_done=False)["next"]
    return made + [key for key in given if not _holds_codes(frames[key], own[key])]


def _holds_codes(frames: torch.Tensor, spec: TensorSpec) -> bool:
    """Whether the bytes are all small, or one small plane of a few symbols, as a text map is."""
    channels, *sides = _layout(spec)
    is_map = channels == 1 and max(sides) < _LARGEST_MAP and len(frames.unique()) <= _MOST_CODES
    return bool(frames.any() and (is_map or frames.max() < _MOST_CODES))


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
            if _is_grid(specs[key]) or (asked and specs[key].ndim == 3 and _spans(specs[key], 255))
            if key_name(key) not in (settings.grids or ())
        ]
        if is_atari:
            grids = [key for key in inputs if specs[key].ndim > 1]
        pictures = grids if is_atari or asked else _pictures(env, grids, config)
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
    if network.convolutions is None:
        sides = [
            x for k in keys_named(env, settings.grids, "env.grids") for x in _layout(specs[k])[1:]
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
    if floats := [key for key in others if _scaling(settings, specs[key]) == "normalised"]:
        chain.append(NormalizeObservation(eps=settings.observation_eps, in_keys=floats))
    if integers := [x for x in others if _scaling(settings, specs[x]) == "centred and scaled"]:
        # One is their smallest step, so a rare code needs no clip to keep it from growing large.
        chain.append(NormalizeObservation(clip=None, eps=1.0, in_keys=integers))
    chain += [part for key in grids for part in _stacked(settings, key, specs[key], picture=False)]
    for key in others if settings.frames > 1 and not settings.convolved else ():
        stack = FrameStack(settings.frames, settings.frame_padding, dim=-1, in_keys=[key])
        chain += [ToVector(key, specs[key]), stack]
    return chain


def _stacked(settings: EnvConfig, key: Key, spec: TensorSpec, *, picture: bool) -> list[Transform]:
    channels, *size = _layout(spec)
    layout: dict[str, Any] = {"channels_first": _channels_first(spec.shape), "in_keys": [key]}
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
    return frames * spec.shape.numel() * 4


def describe(config: OnPolicyConfig, env: TransformedEnv) -> Iterator[str]:
    """Yield a line for each input and one for the action. ``env`` has none of our transforms."""
    settings, specs = config.env, env.observation_spec_unbatched
    sources: Mapping[Key, Any] = getattr(env.base_env, "sources", {})
    stack = [f"the last {settings.frames} stacked"] if settings.frames > 1 else []
    for key in keys_named(env, config.network.inputs, "network.inputs"):
        spec, name = specs[key], key_name(key)
        if name in settings.images:
            steps = ["a picture", *["cropped"] * any(settings.crop)]
            steps += ["grey"] * (settings.grayscale and _layout(spec)[0] in (1, 3))
            steps += ["×".join(map(str, settings.image_size)), *stack, "convolved"]
        elif name in settings.grids:
            steps = ["a grid at its own size", _scaling(settings, spec), *stack, "convolved"]
        else:
            steps = ["a vector", _scaling(settings, spec), *([] if settings.convolved else stack)]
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
