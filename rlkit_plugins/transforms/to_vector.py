"""Any observation as a flat vector, so that it can be stacked or given flags."""

import torch
from torch import Tensor
from torchrl.data import TensorSpec

from rlkit_plugins.functional.vectors import as_vector
from rlkit_plugins.keys import Key
from rlkit_plugins.space_specs import classes_of
from rlkit_plugins.transforms.base import KeyedTransform
from rlkit_plugins.transforms.specs import spec_like


class ToVector(KeyedTransform):
    """Flattens ``key``, of which ``spec`` is one env's, to float32. Discrete values are one-hot."""

    def __init__(self, key: Key, spec: TensorSpec) -> None:
        super().__init__([key], None, "observation")
        self._dims, self._classes = len(spec.shape), classes_of(spec)
        self._width = spec.shape.numel() * (self._classes or 1)

    def _map(self, index: int, value: Tensor) -> Tensor:
        return as_vector(value, self._dims, self._classes)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        return spec_like(spec, shape=(*spec.shape[:batch_dims], self._width), dtype=torch.float32)


class WithFlags(ToVector):
    """Flattens integers, and adds a flag for each of ``codes`` in each cell.

    From a number alone, a network is slow to tell a code from its two neighbours. The number stays,
    so a value that has no flag is not lost.
    """

    def __init__(self, key: Key, spec: TensorSpec, codes: range) -> None:
        super().__init__(key, spec)
        self._codes, self._width = codes, self._width * (1 + len(codes))

    def _map(self, index: int, value: Tensor) -> Tensor:
        numbers = super()._map(index, value)
        return torch.cat([numbers, as_vector(numbers - self._codes[0], 1, len(self._codes))], -1)
