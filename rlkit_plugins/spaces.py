"""Translates between gymnasium's values and named arrays. It imports no torch, for the workers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_FLAGS, Key

type Arrays = dict[Key, np.ndarray]

# Keys that collectors and losses write. A Dict entry with such a name gets a prefix.
_RESERVED = {
    *END_FLAGS,
    *("action", "action_log_prob", "reward", "raw_reward", "next", "collector"),
    *("state_value", "advantage", "value_target", "is_init"),
}


def array_dtype(space: Space) -> type[np.generic]:
    """Networks take float32 and int64, whatever width the simulator uses; images stay uint8."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return np.uint8
    return np.float32 if np.issubdtype(space.dtype, np.floating) else np.int64


def _supported(space: Space, role: str) -> Space:
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise UsageError(
            f"The {role} space {space} is not supported. Wrap the env so that it uses Box, "
            "Discrete, MultiDiscrete or MultiBinary."
        )
    return space


def _parts(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces
        for name, part in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from _parts(part, (*path, name))
    else:
        yield path, space


def _key(path: tuple[Any, ...], space: Space) -> Key:
    if not path:
        shape = space.shape or ()
        is_image = space.dtype == np.uint8 and len(shape) == 3 and shape[-1] in (1, 3, 4)
        return "pixels" if is_image else "observation"
    names = tuple(f"observation_{name}" if isinstance(name, int) else name for name in path)
    # TorchRL takes a name that starts with an underscore for a private one, and drops it.
    names = tuple(f"observation{name}" if name.startswith("_") else name for name in names)
    if names[0] in _RESERVED:
        names = (f"observation_{names[0]}", *names[1:])
    return names[0] if len(names) == 1 else names


class ObservationCodec:
    """Names an observation's parts, and copies them into arrays that match their specs.

    A lone image is ``"pixels"`` and any other lone space ``"observation"``. A Dict keeps its keys.
    """

    def __init__(self, space: Space) -> None:
        parts = [(_key(path, part), path, part) for path, part in _parts(space)]
        self.spaces = {key: _supported(part, "observation") for key, _, part in parts}
        self._parts = [(key, path, array_dtype(part), start_of(part)) for key, path, part in parts]

    def convert(self, observations: Any, *, listed: bool) -> Arrays:
        """Convert a vector env's observation or, if ``listed``, one observation for each env."""
        arrays = {}
        for key, path, dtype, start in self._parts:
            part = observations
            if path:
                part = [_at(path, x) for x in part] if listed else _at(path, part)
            array = np.array(part, dtype)
            arrays[key] = array if start is None else array - start
        return arrays


def start_of(space: Space) -> Any:
    """Return the first value of a discrete space, or None if it counts from 0."""
    start = getattr(space, "start", 0)
    return start if np.any(start) else None


def _at(path: tuple[Any, ...], value: Any) -> Any:
    for name in path:
        value = value[name]
    return value


class ActionCodec:
    """Turns a batch of actions, ``[envs, ...]``, into a new one that lies inside ``space``.

    Attributes:
        space: what a policy is offered. A Box of integers becomes one of floats, which are rounded.
    """

    def __init__(self, space: Space) -> None:
        self._rounds = isinstance(space, spaces.Box) and space.dtype.kind != "f"
        self.space = _supported(space, "action")
        if isinstance(space, spaces.Box) and self._rounds:
            low, high = (bound.astype(np.float32) for bound in (space.low, space.high))
            self.space = spaces.Box(low, high)
        self._dtype, self._start = space.dtype, start_of(space)
        self._bounds = (space.low, space.high) if isinstance(space, spaces.Box) else None

    def __call__(self, action: np.ndarray) -> np.ndarray:
        if self._start is not None:
            action = action + self._start
        if self._rounds:
            action = np.rint(action)
        if self._bounds is not None:
            action = np.minimum(np.maximum(action, self._bounds[0]), self._bounds[1])
        return action.astype(self._dtype)


def check_action(action: np.ndarray, shape: tuple[int, ...], discrete: bool) -> None:
    """Raise unless a policy's ``action`` is a batch of the ``shape`` and kind that envs take."""
    if action.shape != shape or (discrete and action.dtype.kind == "f"):
        hint = " A discrete action is an index, and not one-hot." if discrete else ""
        raise UsageError(
            f"The action is {action.dtype} of shape {list(action.shape)}, but the env takes "
            f"{list(shape)} {'integers' if discrete else 'floats'}.{hint}"
        )


def reported(info: dict[str, Any], key: str) -> Any:
    """Return the least number under ``key`` in one env's info, or NaN."""
    return np.min(info[key]) if key in info else np.nan
