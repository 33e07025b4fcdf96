"""Choices among action values, ``[..., actions]``. A ``mask`` marks the legal actions."""

from typing import Any

import torch
from torch import Tensor

from rlkit_plugins.functional.statistics import Numbers


def best_action(values: Numbers, mask: Tensor | None) -> Numbers:
    return (values if mask is None else values.masked_fill(~mask, -torch.inf)).argmax(-1)


def value_of(values: Tensor, action: Tensor) -> Tensor:
    """Return the value of each ``action``, an index, as ``[..., 1]``."""
    return values.gather(-1, action.unsqueeze(-1))


def epsilon_greedy(
    xp: Any, values: Numbers, mask: Tensor | None, epsilon: Numbers, noise: Numbers
) -> Numbers:
    """With chance ``epsilon``, for each agent alone, take any legal action, and else the best.

    ``noise`` is uniform, with one more entry than there are actions. ``xp`` is torch or numpy.
    """
    return best_action(xp.where(noise[..., :1] < epsilon, noise[..., 1:], values), mask)


def team_reward(rewards: Tensor, active: Tensor | None) -> Tensor:
    """Return the mean, ``[..., 1, 1]``, of the ``active`` agents' ``[..., agents, 1]`` rewards."""
    if active is None:
        return rewards.mean(-2, keepdim=True)
    total = rewards.where(active, 0).sum(-2, keepdim=True)
    return total / active.sum(-2, keepdim=True).clamp_min(1)
