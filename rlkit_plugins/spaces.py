"""Translates between gymnasium's values and named arrays. It imports no torch, for the workers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_FLAGS, NOT_FOR_SPECS, Key
from rlkit_plugins.space_features import ARRAYS, children, features, outside_its_space, width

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


def _parts(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, part in children(space):
            yield from _parts(part, (*path, name))
    elif 0 not in (space.shape or ()):
        yield path, space


def _names(space: spaces.Dict | spaces.Tuple) -> dict[Any, str]:
    """Return a name of its own for each entry: its key, unless TorchRL would misread that."""
    keys = [key for key, _ in children(space)]
    names = {key: key for key in keys if _is_harmless(key, space)}
    for key in (key for key in keys if key not in names):
        name = f"observation_{key}".replace("observation__", "observation_")
        while name in names.values():
            name += "_"
        names[key] = name
    return names


def _is_harmless(name: Any, parent: spaces.Dict | spaces.Tuple) -> bool:
    # TorchRL drops a name that starts with an underscore.
    if not isinstance(name, str) or name[:1] in ("", "_") or name in NOT_FOR_SPECS:
        return False
    # A config spells the entry b inside a as a.b.
    nested = (key for key, x in children(parent) if isinstance(x, spaces.Dict | spaces.Tuple))
    return not any(name.startswith(f"{key}.") for key in nested)


def _key(path: tuple[Any, ...], space: Any) -> Key:
    if not path:
        shape: Any = space.shape or ()
        is_image = space.dtype == np.uint8 and len(shape) == 3 and shape[-1] in (1, 3, 4)
        return "pixels" if is_image else "observation"
    names, first = [], _names(space)
    for step in path:
        names.append(_names(space)[step])
        space = space[step]
    if names[0] in _RESERVED:
        names[0] = f"observation_{names[0]}"
        while names[0] in first.values():
            names[0] += "_"
    return names[0] if len(names) == 1 else tuple(names)


class _Entry:
    """One part of an observation.

    Attributes:
        space: that of its arrays. Text, lists and graphs become vectors.
    """

    def __init__(self, key: Key, path: tuple[Any, ...], source: Space) -> None:
        self.path, self.source, self._key = path, source, key
        self._is_array = isinstance(source, ARRAYS)
        self.space = source if self._is_array else spaces.Box(-np.inf, np.inf, (width(source),))
        self._dtype, self._start = array_dtype(self.space), start_of(source)
        self._shape = self.space.shape or ()
        self._classes = None
        if isinstance(source, spaces.Discrete | spaces.MultiDiscrete):
            self._classes = np.uint64(
                source.n if isinstance(source, spaces.Discrete) else source.nvec
            )

    def __call__(self, values: Any) -> np.ndarray:
        """Return one env's value in each row."""
        if not self._is_array:
            return np.array([features(self.source, value) for value in values], np.float32)
        array = stacked(values, self._shape, self._dtype, self._key)
        if self._dtype is not np.float32 and _may_not_fit(values[0], self.source):
            self._check_whole(values, array)
        if self._start is not None:
            array = array - self._start
        # Seen as unsigned, a negative number is large too.
        if self._classes is not None and (outside := array.view(np.uint64) >= self._classes).any():
            raise outside_its_space(repr(self._key), values[outside.nonzero()[0][0]], self.source)
        return array

    def _check_whole(self, values: Any, array: np.ndarray) -> None:
        """Raise if making integers has lost more than the fractions of a picture's levels."""
        given = stacked(values, self._shape, np.float64, self._key)
        is_picture = array.dtype == np.uint8 and array.ndim > 2 and given.max() > 1
        if (lost := (np.floor(given) if is_picture else given) != array).any():
            raise outside_its_space(repr(self._key), given[lost][0], self.source)


def _may_not_fit(value: Any, space: Space) -> bool:
    return type(value) is not int and getattr(value, "dtype", None) is not space.dtype


def stacked(values: Any, shape: tuple[int, ...], dtype: Any, name: Key) -> np.ndarray:
    """Return a new array ``[envs, *shape]``. A value may have more or fewer dims of size 1."""
    try:
        array = np.array(values, dtype)
        if array.shape[1:] == shape:
            return array
        if shape == (1,) and array.ndim == 1:
            return array[:, None]
    except (ValueError, RuntimeError):
        pass  # Their shapes differ, or one is a tensor that has a gradient.
    rows = [np.array(x.tolist() if hasattr(x, "tolist") else x, dtype) for x in values]
    for row in rows:
        if row.squeeze().shape != tuple(side for side in shape if side != 1):
            raise UsageError(
                f"The env gave {name!r} the shape {list(row.shape)}, but it needs {list(shape)}."
            )
    return np.array([row.reshape(shape) for row in rows])


def outcome(reward: Any, terminated: Any, truncated: Any) -> tuple[np.ndarray, ...]:
    """Return each env's reward and end flags as ``[envs, 1]``."""
    return (
        stacked(reward, (1,), np.float32, "reward"),
        stacked(terminated, (1,), bool, "terminated"),
        stacked(truncated, (1,), bool, "truncated"),
    )


class ObservationCodec:
    """Names an observation's parts, and copies them into arrays that match their specs.

    A lone image is ``"pixels"`` and any other lone space ``"observation"``. A Dict keeps its keys.

    Attributes:
        spaces: that of each entry's arrays.
        sources: the env's own space for each entry.
    """

    def __init__(self, space: Space) -> None:
        self._entries = {
            (key := _key(path, space)): _Entry(key, path, part) for path, part in _parts(space)
        }
        self.spaces = {key: entry.space for key, entry in self._entries.items()}
        self.sources = {key: entry.source for key, entry in self._entries.items()}

    def convert(self, observations: Any, *, listed: bool) -> Arrays:
        """Convert a vector env's observation or, if ``listed``, one observation for each env."""
        arrays = {}
        for key, entry in self._entries.items():
            part = observations
            if path := entry.path:
                part = [_at(path, x) for x in part] if listed else _at(path, part)
            arrays[key] = entry(part)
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
        if not isinstance(space, ARRAYS):
            raise UsageError(
                f"The action space {space} is not supported. Wrap the env so that it uses Box, "
                "Discrete, MultiDiscrete or MultiBinary."
            )
        self.space: Space = space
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
    if key not in info:
        return np.nan
    try:
        return np.asarray(info[key], float).min()
    except (TypeError, ValueError) as error:
        raise UsageError(f"The env's info[{key!r}] is {info[key]!r}, not a number.") from error
