"""The tensor level: how parts call each other without building a TensorDict.

Data is a flat dict from TorchRL key to tensor, and dim 0 of every tensor counts envs ("rows").
Where a call takes ``rows``, an int64 index, the data holds only those envs, in that order.
A tensor that has been put into such a dict is never written to again.
"""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit_plugins.keys import Key

type Tensors = dict[Key, Tensor]


class TensorEnv(Protocol):
    """An ``EnvBase`` with one batch dim that can be stepped on plain tensors.

    One that simulates on the host may add ``reset_arrays`` and ``step_arrays``, the same in numpy.
    """

    def reset_tensors(self, rows: Tensor | None = None) -> Tensors:
        """Start new episodes, in finished envs or not, and return their first observations."""

    def step_tensors(self, data: Tensors) -> Tensors:
        """Apply the action in ``data``; return observations, reward and the three end flags."""


class TensorTransform(Protocol):
    """A ``Transform`` that can update plain tensors. Both calls add their results to ``data``.

    A class that itself sets ``steps_on_arrays`` also takes numpy arrays in ``step_tensors``.
    """

    def reset_tensors(self, data: Tensors, rows: Tensor | None = None) -> None: ...

    def step_tensors(self, data: Tensors, rows: Tensor | None = None) -> None: ...


class TensorModule(Protocol):
    """A network layer or loss whose ``forward`` can run on plain tensors."""

    def forward_tensors(self, data: Tensors) -> Tensors:
        """Return the outputs, leaving ``data`` as it is."""


def offers(part: object, method: str, *, instead_of: Sequence[str]) -> bool:
    """Whether ``part`` has the tensor-level ``method`` and it still means what the part does.

    A subclass that overrides one of the TorchRL hooks ``instead_of`` has changed only the
    ordinary route, so that is the route to take.
    """
    owner = next((cls for cls in type(part).__mro__ if method in vars(cls)), None)

    def hooks(cls: type) -> list[Any]:
        # TorchRL wraps the inherited forward of every loss class anew.
        return [inspect.unwrap(getattr(cls, hook)) for hook in instead_of if hasattr(cls, hook)]

    return owner is not None and hooks(type(part)) == hooks(owner)


def leaves(tensordict: TensorDictBase) -> Tensors:
    return dict(tensordict.items(include_nested=True, leaves_only=True))


def group_shapes(env: Any) -> dict[Key, torch.Size]:
    """Return the batch dims, such as one for agents, that an env's groups have beyond its own."""
    roots = (env.full_observation_spec, env.full_reward_spec, env.full_action_spec)
    return {
        key: spec.shape[root.ndim :]
        for root in roots
        for key, spec in root.items(include_nested=True)
        if hasattr(spec, "keys") and spec.ndim > root.ndim
    }


def with_rows(full: Any, rows: Any, values: Any) -> Any:
    """Return a copy of ``full``, a tensor or an array, with ``rows`` replaced by ``values``."""
    if isinstance(full, Tensor):
        return full.index_copy(0, rows, values)
    result = full.copy()
    result[rows] = values
    return result


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor, as it is. Host data goes to a GPU through pinned memory, without waiting."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
