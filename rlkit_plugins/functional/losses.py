"""Per-sample terms of the policy-gradient losses."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

DISTANCES: dict[str, Callable[..., Tensor]] = {
    "l1": F.l1_loss,
    "l2": F.mse_loss,
    "smooth_l1": F.smooth_l1_loss,
}


def clipped_surrogate(ratio: Tensor, advantage: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain min(r A, clip(r, 1 ± ε) A) of Schulman et al. 2017, and where r clips."""
    # A clipped ratio has no gradient, so choosing before multiplying leaves autograd less to do.
    plain = ratio.detach()
    clipped = plain.clamp(1 - epsilon, 1 + epsilon)
    chosen = torch.where(clipped * advantage < plain * advantage, clipped, ratio)
    return chosen * advantage, clipped != plain


def value_error(value: Tensor, target: Tensor, distance: str) -> Tensor:
    """Return the ``distance`` of each value from its target."""
    return DISTANCES[distance](value, target, reduction="none")


def clipped_value_error(
    value: Tensor, old_value: Tensor, target: Tensor, distance: str, clip: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the worse error of ``value`` and of ``value`` held within ``old_value ± clip``.

    The second result marks where the limit applied.
    """
    change = value - old_value
    limited = change.clamp(-clip, clip)
    errors = (value_error(v, target, distance) for v in (value, old_value + limited))
    return torch.maximum(*errors), limited != change
