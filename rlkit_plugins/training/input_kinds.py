"""Tells grids, pictures and boards of codes from other arrays, by their specs and first values."""

import torch
from tensordict import TensorDictBase
from torchrl.data import Bounded, TensorSpec
from torchrl.envs import TransformedEnv

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key
from rlkit_plugins.space_specs import classes_of
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.playing import own_random_stream

SMALLEST_SIDE = 32  # Of anything that gets convolutions.
_MOST_CODES, _LARGEST_MAP, _STEPS_PAST_A_BLANK = 32, 84, 8
_FLAGS_FOR_A_CELL, _MOST_FLAGS = 16, 6000


def is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[-1] > 4 and shape[0] < shape[-1]


def layout_of(spec: TensorSpec) -> tuple[int, int, int]:
    """Return the channels, height and width of a spec of two or three dims."""
    shape = tuple(spec.shape)
    if len(shape) not in (2, 3):
        raise UsageError(f"An image or a grid has two or three dims, not the shape {list(shape)}.")
    first, second, third = (*shape, 1)[:3]
    return (first, second, third) if is_channels_first(shape) else (third, first, second)


def spans(spec: TensorSpec, high: float | None = None) -> bool:
    """Whether every entry runs from 0 to one finite bound, which is ``high`` if that is given."""
    if not isinstance(spec, Bounded):
        return False
    top = spec.high.flatten()[0].item() if high is None else high
    return bool((spec.low == 0).all() and (spec.high == top).all()) and top < 1e9


def is_grid(spec: TensorSpec) -> bool:
    """Whether it is large, and laid out in space. A table of unlike floats is not."""
    if spec.ndim not in (2, 3) or classes_of(spec):
        return False
    channels, *sides = layout_of(spec)
    is_table = spec.ndim == 2 and spec.dtype.is_floating_point and not spans(spec)
    return min(sides) >= SMALLEST_SIDE and channels < min(sides) and not is_table


def _has_levels(spec: TensorSpec) -> bool:
    return is_grid(spec) and spans(spec, 255) and layout_of(spec)[0] in (1, 3, 4)


def _first_frames(
    env: TransformedEnv, keys: list[Key], config: OnPolicyConfig
) -> TensorDictBase | None:
    """Return the simulator's first observation, or its next few if one of ``keys`` is blank."""
    if not keys or config.workers.backend == "ray":  # Its simulators may not run on this machine.
        return None
    env.base_env.set_seed(0)
    first = env.base_env.reset()
    if all(first[key].any() for key in keys):
        return first
    with own_random_stream(0):
        return env.base_env.rollout(_STEPS_PAST_A_BLANK, break_when_any_done=False)["next"]


def pictures_among(env: TransformedEnv, grids: list[Key], config: OnPolicyConfig) -> list[Key]:
    """Return the grids that hold levels of light, or that a user's transform made from such."""
    own, specs = env.base_env.observation_spec_unbatched, env.observation_spec_unbatched
    made = [key for key in grids if key not in own.keys(True) and _has_levels(specs[key])]
    given = [key for key in grids if key in own.keys(True) and _has_levels(own[key])]
    if (frames := _first_frames(env, given, config)) is None:
        return made + given
    return made + [key for key in given if not _holds_codes(frames[key], own[key])]


def _holds_codes(frames: torch.Tensor, spec: TensorSpec) -> bool:
    """Whether the bytes are all small, or one small plane of a few symbols, as a text map is."""
    channels, *sides = layout_of(spec)
    is_map = channels == 1 and max(sides) < _LARGEST_MAP and len(frames.unique()) <= _MOST_CODES
    return bool(frames.any() and (is_map or frames.max() < _MOST_CODES))


def flagged_codes(spec: TensorSpec) -> range:
    """Return the values that get a flag in each cell: all of a few, or else the first from 0."""
    if not isinstance(spec, Bounded) or spec.dtype.is_floating_point:
        raise UsageError(f"env.codes takes Boxes of integers, and one of those is {spec.dtype}.")
    low, high = int(spec.low.min()), int(spec.high.max())
    return range(low, high + 1) if high - low < _FLAGS_FOR_A_CELL else range(_FLAGS_FOR_A_CELL)


def boards_among(env: TransformedEnv, keys: list[Key], config: OnPolicyConfig) -> list[Key]:
    """Return the small arrays of a few integer codes.

    A space with wide bounds counts if it is one plane of small values. Flags for several such
    planes, as MiniGrid has, cost a third of the speed and do not raise its scores.
    """
    own, specs = env.base_env.observation_spec_unbatched, env.observation_spec_unbatched
    declared, possible = [], []
    for key in keys:
        if not isinstance(spec := specs[key], Bounded) or spec.dtype.is_floating_point:
            continue
        codes = flagged_codes(spec)
        if len(codes) > 2 and len(codes) * spec.shape.numel() <= _MOST_FLAGS:
            if int(spec.low.min()) in codes and int(spec.high.max()) in codes:
                declared.append(key)
            elif spec.ndim == 2 and key in own.keys(True):
                possible.append(key)
    if (frames := _first_frames(env, possible, config)) is None:
        return declared
    return declared + [key for key in possible if frames[key].abs().max() < _FLAGS_FOR_A_CELL]
