"""A copy of a network that trails it."""

import copy

import torch
from torch import nn

from rlkit_plugins.errors import UsageError


class SlowCopy[Network: nn.Module]:
    """Holds ``network``, a copy of ``source`` that each ``update`` moves ``rate`` of the way to it.

    TorchRL's ``SoftUpdate`` does this inside a loss; this copy is free to act. With a ``rate`` of 1
    there is nothing to trail, and ``network`` is ``source`` itself.
    """

    def __init__(self, source: Network, rate: float) -> None:
        if not 0 < rate <= 1:
            raise UsageError(f"SlowCopy: rate={rate} must be above 0, and at most 1.")
        self.source, self.rate = source, rate
        self.network = source if rate == 1 else copy.deepcopy(source).requires_grad_(False)

    @torch.no_grad()
    def update(self) -> None:
        if self.network is self.source:
            return
        for slow, fast in zip(self.network.parameters(), self.source.parameters(), strict=True):
            slow.lerp_(fast, self.rate)
        for buffer, current in zip(self.network.buffers(), self.source.buffers(), strict=True):
            buffer.copy_(current)
