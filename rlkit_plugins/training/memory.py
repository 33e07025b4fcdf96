"""Refuses a batch or a replay buffer that cannot fit, before it is allocated."""

from collections.abc import Iterable

import torch
from torchrl.data import TensorSpec

from rlkit_plugins.cores import usable_memory
from rlkit_plugins.errors import UsageError


def bytes_of(specs: Iterable[TensorSpec]) -> int:
    return sum(spec.shape.numel() * spec.dtype.itemsize for spec in specs)


def total_memory(device: str) -> int:
    if device != "cpu":
        return torch.cuda.get_device_properties(device).total_memory
    return usable_memory()


def check_fits(size: int, device: str, what: str, fix: str) -> None:
    if size > (total := total_memory(device)):
        raise UsageError(
            f"{what} needs at least {size / 2**30:,.1f} GiB, and the {device} has "
            f"{total / 2**30:,.1f} GiB of memory. Lower {fix}."
        )
