"""Running normalisation of observations."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit_plugins.keys import in_next
from rlkit_plugins.transforms.base import Keys
from rlkit_plugins.transforms.normalizer import Normalizer
from rlkit_plugins.transforms.stored import done_flags


class NormalizeObservation(Normalizer):
    """Subtracts the running mean, divides by the running deviation, and clips to ``±clip``.

    Every observation that an env produces, first and final ones included, counts once, and it
    counts before it is normalised. The envs of a batch share the statistics.
    """

    steps_on_arrays = True

    def __init__(
        self,
        clip: float | None = 10.0,
        eps: float = 1e-8,
        *,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        super().__init__(in_keys, out_keys, "observation")
        self._set_up(clip, eps)

    def _advance(self, index: int, value: Tensor, rows: Tensor | None) -> Tensor:
        return self._count_and_map(index, value, value)

    def _samples(self, index: int, steps: TensorDictBase) -> Tensor:
        key = self.in_keys[index]
        now, after = steps.get(key, None), steps.get(in_next(key), None)
        if now is None or after is None:
            return after if now is None else now
        final = done_flags(steps, key).reshape(len(steps), -1).all(1)
        return torch.cat([now, after[final]])
