"""Gradient clipping, Adam and RMSprop on one flat vector, with no host reads."""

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
    return (mean / _sqrt(square).add_(root * eps)).mul_(step_size)


def rmsprop_change(
    gradient: Tensor, square: Tensor, count: Tensor, lr: Tensor, alpha: float, eps: float
) -> Tensor:
    """Advance RMSprop's ``square`` and ``count`` in place, as ``torch.optim.RMSprop`` does.

    Returns what to subtract from the parameters, in the memory of ``gradient``.
    """
    count.add_(1)
    square.mul_(alpha).addcmul_(gradient, gradient, value=1 - alpha)
    return gradient.div_(_sqrt(square).add_(eps)).mul_(lr)


def _sqrt(values: Tensor) -> Tensor:
    # MKL's sqrt is several times slower on the zeros of unused weights; this form is not.
    return values.rsqrt().reciprocal_()
