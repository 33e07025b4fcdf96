"""Observations as flat vectors."""

import torch
from torch import Tensor


def as_vector(value: Tensor, dims: int, classes: int | None) -> Tensor:
    """Flatten the last ``dims`` dims into float32. With ``classes``, each entry becomes one-hot."""
    batch = value.shape[: value.ndim - dims]
    if classes:
        value = value.unsqueeze(-1) == torch.arange(classes, device=value.device)
    return value.reshape(*batch, -1).float()
