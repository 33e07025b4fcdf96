"""TorchRL's specs for gymnasium's spaces."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import Space, spaces
from torchrl.data import Binary, Bounded, Categorical, MultiCategorical, TensorSpec, Unbounded

from rlkit_plugins.keys import Key
from rlkit_plugins.spaces import ObservationCodec, array_dtype


def to_spec(space: Space) -> TensorSpec:
    """Return the spec of one env's ``space``. Discrete values count from 0, whatever ``start``."""
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec.tolist())
    if isinstance(space, spaces.MultiBinary):
        return Binary(shape=space.shape, dtype=torch.int64)
    assert isinstance(space, spaces.Box)
    with np.errstate(over="ignore"):
        low, high = (torch.tensor(b.astype(array_dtype(space))) for b in (space.low, space.high))
    if low.isinf().all() and high.isinf().all():
        return Unbounded(space.shape, dtype=low.dtype)
    # Sampling from a Bounded spec needs high - low to be finite.
    limit = torch.finfo(low.dtype).max / 2 if low.is_floating_point() else None
    if limit is not None:
        low, high = low.clamp_min(-limit), high.clamp_max(limit)
    return Bounded(low, high, space.shape, dtype=low.dtype)


def classes_of(spec: TensorSpec) -> int | None:
    """Return the width of a one-hot code for a discrete spec's values, or None for any other."""
    if isinstance(spec, MultiCategorical):
        return int(spec.nvec.max())
    return spec.n if type(spec) is Categorical else None


def observation_specs(codec: ObservationCodec, info_keys: Sequence[str]) -> dict[Key, TensorSpec]:
    """Return one env's specs, with one for each of ``info_keys`` that is not an observation."""
    specs = {key: to_spec(space) for key, space in codec.spaces.items()}
    return specs | {key: Unbounded((1,)) for key in info_keys if key not in specs}
