"""Decodes the actions of a whole group at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchrl.data import Bounded, Categorical, TensorSpec

from rlkit_plugins.errors import UsageError

KINDS = ("grid", "axes", "continuous")


def _levels(count: int) -> Tensor:
    """Return ``count`` even steps from -1 to 1. If one of them is 0 it comes first, as in VMAS."""
    levels = (torch.arange(count) * 2 / (count - 1) - 1).tolist()
    if count % 2:
        levels.insert(0, levels.pop(count // 2))
    return torch.tensor(levels)


def _words(agent: Any, world: Any) -> int:
    return 0 if agent.silent else world.dim_c


def _choices(agent: Any, world: Any, kind: str) -> Tensor:
    """Return a row for each discrete action: its movement from -1 to 1, then a one-hot word."""
    size = agent.action_size
    if kind == "axes":
        pushes = torch.eye(size).repeat_interleave(2, 0) * torch.tensor([[-1.0], [1.0]] * size)
        moves = torch.cat([torch.zeros(1, size), pushes])
    else:
        moves = torch.cartesian_prod(*map(_levels, agent.discrete_action_nvec)).view(-1, size)
    if not (words := _words(agent, world)):
        return moves
    return torch.cat([moves.repeat_interleave(words, 0), torch.eye(words).repeat(len(moves), 1)], 1)


def action_shape(agent: Any, world: Any, kind: str) -> tuple[int, ...]:
    """Return what must be equal among the agents of a group."""
    counts = agent.discrete_action_nvec if kind == "grid" else ()
    return (agent.action_size, _words(agent, world), *counts)


class GroupActions:
    """Sets the action of each of ``agents`` from one ``[envs, agents]`` tensor of indices.

    Attributes:
        choices: for discrete actions, the movement and word of each, ``[actions, size]``.
    """

    def __init__(self, agents: Sequence[Any], world: Any, kind: str, movement_rate: float) -> None:
        self._agents, self._size = agents, agents[0].action_size
        self._continuous, self._words = kind == "continuous", _words(agents[0], world)
        self._movement_rate = movement_rate
        self.spec: TensorSpec
        if not self._continuous:
            self.choices = _choices(agents[0], world, kind).to(world.device)
            self.spec = Categorical(len(self.choices), (len(agents),))
        self.read_scales()
        if self._continuous:
            self.spec = Bounded(self._low.cpu(), self._high.cpu(), self._high.shape)
        self._shape = (world.batch_dim, *self.spec.shape)

    def read_scales(self) -> None:
        """Read the agents' ranges and multipliers, which a reset may have changed."""
        ranges = torch.stack([agent.action.u_range_tensor for agent in self._agents])
        gains = torch.stack([agent.action.u_multiplier_tensor for agent in self._agents])
        words = (0, self._words)
        self._low, self._high = F.pad(-ranges, words), F.pad(ranges, words, value=1)
        self._gain = F.pad(gains * self._movement_rate, words, value=1)
        if not self._continuous:
            self._table = self.choices * (self._high * self._gain).unsqueeze(1)

    def apply(self, action: Tensor) -> None:
        if action.shape != self._shape or action.is_floating_point() != self._continuous:
            takes = "floats" if self._continuous else "indices, not one-hot"
            raise UsageError(
                f"The action of {self._agents[0].name}'s group is {action.dtype} of shape "
                f"{list(action.shape)}, but the env takes {list(self._shape)} {takes}."
            )
        if self._continuous:
            decoded = (action.detach().float().clamp(self._low, self._high) * self._gain).transpose(
                0, 1
            )
        else:
            index = action.long().T.unsqueeze(-1).expand(-1, -1, self._table.shape[-1])
            decoded = self._table.gather(1, index)
        for agent, own in zip(self._agents, decoded.unbind(), strict=True):
            movement = own[:, : self._size] if self._words else own
            agent.action.u = _noisy(movement, agent.action.u_noise and agent.action.u_noise_tensor)
            if self._words:
                agent.action.c = _noisy(own[:, self._size :], agent.c_noise)


def _noisy(values: Tensor, deviation: Tensor | float) -> Tensor:
    if isinstance(deviation, Tensor) or deviation:
        return values + deviation * torch.randn_like(values)
    return values
