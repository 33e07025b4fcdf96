"""Specs for what transforms produce."""

from collections.abc import Sequence

import torch
from torchrl.data import Bounded, TensorSpec, Unbounded


def spec_like(
    spec: TensorSpec,
    *,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    bounds: tuple[float, float] | None = None,
) -> TensorSpec:
    """Return a spec on the device of ``spec``. With no ``bounds`` it takes all of its dtype."""
    shape = torch.Size(spec.shape if shape is None else shape)
    dtype = dtype or spec.dtype
    if bounds is None and dtype == torch.uint8:
        bounds = (0, 255)
    if bounds is None:
        return Unbounded(shape, dtype=dtype, device=spec.device)
    return Bounded(*bounds, shape=shape, dtype=dtype, device=spec.device)
