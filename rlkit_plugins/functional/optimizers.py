"""Gradient clipping and Adam on one flat vector, with no host reads."""

import math

from torch import Tensor


def clip_factor(norm: Tensor, max_norm: float) -> Tensor:
    """Return the factor that brings a gradient of length ``norm`` down to ``max_norm``."""
    return (max_norm / (norm + 1e-6)).clamp_max(1.0)


def adam_change(
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    count: Tensor,
    lr: Tensor,
    betas: tuple[float, float],
    eps: float,
) -> Tensor:
    """Advance Adam's ``mean``, ``square`` and ``count`` in place (Kingma and Ba 2015).

    Returns what to subtract from the parameters.
    """
    count.add_(1)
    mean.lerp_(gradient, 1 - betas[0])
    square.mul_(betas[1]).addcmul_(gradient, gradient, value=1 - betas[1])
    # Both bias corrections go into two scalars, which saves passes over the vectors.
    first, second = (-(count * math.log(beta or 1e-30)).expm1() for beta in betas)
    root = second.sqrt()
    step_size = lr * root / first
    # MKL's sqrt is several times slower on the zeros of unused weights; this form is not.
    return (mean / square.rsqrt().reciprocal_().add_(root * eps)).mul_(step_size)
