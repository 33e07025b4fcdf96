"""Translates between gymnasium's spaces and TorchRL's specs and keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torchrl.data import Binary, Bounded, Categorical, MultiCategorical, TensorSpec, Unbounded

from rlkit_plugins.envs.simulator import Arrays
from rlkit_plugins.errors import UsageError
from rlkit_plugins.tensor_level import END_FLAGS, Key

# Keys that collectors and losses write. A Dict entry with such a name gets a prefix.
_RESERVED = {
    *END_FLAGS,
    *("action", "action_log_prob", "reward", "raw_reward", "next", "collector"),
    *("state_value", "advantage", "value_target", "is_init"),
}


def _dtype(space: Space) -> type[np.generic]:
    """Networks take float32 and int64, whatever width the simulator uses; images stay uint8."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return np.uint8
    return np.float32 if np.issubdtype(space.dtype, np.floating) else np.int64


def to_spec(space: Space, role: str) -> TensorSpec:
    """Return the spec of one env's ``space``. Discrete values count from 0, whatever ``start``."""
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec.tolist())
    if isinstance(space, spaces.MultiBinary):
        return Binary(shape=space.shape, dtype=torch.int64)
    if not isinstance(space, spaces.Box):
        raise UsageError(
            f"The {role} space {space} is not supported. Wrap the env so that it uses Box, "
            "Discrete, MultiDiscrete or MultiBinary."
        )
    with np.errstate(over="ignore"):
        low, high = (torch.tensor(b.astype(_dtype(space))) for b in (space.low, space.high))
    if low.isinf().all() and high.isinf().all():
        return Unbounded(space.shape, dtype=low.dtype)
    # Sampling from a Bounded spec needs high - low to be finite.
    limit = torch.finfo(low.dtype).max / 2 if low.is_floating_point() else None
    if limit is not None:
        low, high = low.clamp_min(-limit), high.clamp_max(limit)
    return Bounded(low, high, space.shape, dtype=low.dtype)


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
        self.specs = {key: to_spec(part, "observation") for key, _, part in parts}
        self._parts = [(key, path, _dtype(part), _start(part)) for key, path, part in parts]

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


def _start(space: Space) -> Any:
    start = getattr(space, "start", 0)
    return start if np.any(start) else None


def _at(path: tuple[Any, ...], value: Any) -> Any:
    for name in path:
        value = value[name]
    return value


class ActionCodec:
    """Turns a batch of actions, ``[envs, ...]``, into a new one that lies inside ``space``.

    A Box of integers is offered as one of floats, which are rounded.
    """

    def __init__(self, space: Space) -> None:
        self._rounds = isinstance(space, spaces.Box) and space.dtype.kind != "f"
        if isinstance(space, spaces.Box) and self._rounds:
            low, high = (bound.astype(np.float32) for bound in (space.low, space.high))
            self.spec = to_spec(spaces.Box(low, high), "action")
        else:
            self.spec = to_spec(space, "action")
        self._dtype, self._start = space.dtype, _start(space)
        self._bounds = (space.low, space.high) if isinstance(space, spaces.Box) else None

    def __call__(self, action: np.ndarray) -> np.ndarray:
        if self._start is not None:
            action = action + self._start
        if self._rounds:
            action = np.rint(action)
        if self._bounds is not None:
            action = np.minimum(np.maximum(action, self._bounds[0]), self._bounds[1])
        return action.astype(self._dtype)
