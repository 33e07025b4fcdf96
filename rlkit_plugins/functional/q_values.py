"""Choices among action values, ``[..., actions]``. A ``mask`` marks the legal actions."""

import torch
from torch import Tensor


def best_action(values: Tensor, mask: Tensor | None) -> Tensor:
    return (values if mask is None else values.masked_fill(~mask, -torch.inf)).argmax(-1)


def value_of(values: Tensor, action: Tensor) -> Tensor:
    """Return the value of each ``action``, an index, as ``[..., 1]``."""
    return values.gather(-1, action.unsqueeze(-1))


def epsilon_greedy(values: Tensor, mask: Tensor | None, epsilon: Tensor) -> Tensor:
    """With chance ``epsilon``, drawn for each agent alone, take any legal action, else the best."""
    noise = torch.rand(*values.shape[:-1], values.shape[-1] + 1, device=values.device)
    return best_action(torch.where(noise[..., :1] < epsilon, noise[..., 1:], values), mask)
