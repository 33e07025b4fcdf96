"""Running moments, and scaling by them."""

from typing import Any

import torch
from torch import Tensor

type Numbers = Any  # A tensor or a numpy array.


def merge_moments(
    count: Numbers, mean: Numbers, variance: Numbers, samples: Numbers
) -> tuple[Numbers, Numbers, Numbers]:
    """Return the count, mean and population variance after adding ``samples``, ``[n, ...]``.

    Old and new samples are both measured from the new mean, so nothing cancels.
    """
    added = samples.shape[0]
    total = count + added
    from_old = samples - mean
    shift = from_old.sum(0) / total
    from_new = from_old - shift
    squares = (variance + shift * shift) * count + (from_new * from_new).sum(0)
    return total, mean + shift, squares / total


def rescale(values: Numbers, variance: Numbers, eps: float, clip: float | None) -> Numbers:
    """Return ``values / sqrt(variance + eps)``, limited to ``±clip``."""
    result = values / (variance + eps) ** 0.5
    return result if clip is None else result.clip(-clip, clip)


def scale_reward(reward: Numbers, scale: float, clip: tuple[float, float] | None) -> Numbers:
    """Return ``reward * scale``, then limited to ``clip`` = (low, high)."""
    result = reward if scale == 1 and clip is not None else reward * scale
    return result if clip is None else result.clip(*clip)


def masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the mean of the entries where ``mask``, of the same shape, holds."""
    if mask is None:
        return values.mean()
    return values.where(mask, 0).sum() / mask.sum().clamp_min(1)


def standardize(values: Tensor, dims: list[int], mask: Tensor | None = None) -> Tensor:
    """Shift and scale ``values`` to mean 0 and sample deviation 1 over ``dims``.

    Entries outside ``mask`` do not count.
    """
    if mask is None:
        deviation, mean = torch.std_mean(values, dims, keepdim=True)
    else:
        count = mask.sum(dims, keepdim=True)
        mean = values.where(mask, 0).sum(dims, keepdim=True) / count.clamp_min(1)
        squares = (values - mean).where(mask, 0).square().sum(dims, keepdim=True)
        deviation = (squares / (count - 1).clamp_min(1)).sqrt()
    return (values - mean) / deviation.clamp_min(1e-6)
