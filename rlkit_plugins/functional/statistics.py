"""Running moments, and scaling by them."""

import torch
from torch import Tensor


def merge_moments(
    count: Tensor, mean: Tensor, variance: Tensor, samples: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, mean and population variance after adding ``samples``, ``[n, ...]``.

    This is the pairwise update of Chan, Golub and LeVeque (1979), in the dtype of ``mean``.
    """
    added_variance, added_mean = torch.var_mean(samples.to(mean.dtype), dim=0, correction=0)
    total = count + samples.shape[0]
    kept = count.to(mean.dtype) / total
    shift = mean - added_mean
    kept_shift = shift * kept
    # The last term is kept * (1 - kept) * shift ** 2.
    variance = torch.lerp(added_variance, variance, kept).addcmul(kept_shift, shift - kept_shift)
    return total, added_mean + kept_shift, variance


def rescale(values: Tensor, variance: Tensor, eps: float, clip: float | None) -> Tensor:
    """Return ``values / sqrt(variance + eps)``, limited to ``±clip``."""
    result = values * (variance + eps).rsqrt()
    return result if clip is None else result.clamp(-clip, clip)


def scale_reward(reward: Tensor, scale: float, clip: tuple[float, float] | None) -> Tensor:
    """Return ``reward * scale``, then limited to ``clip`` = (low, high)."""
    result = reward * scale
    return result if clip is None else result.clamp(*clip)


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
