"""What the two normalisers share."""

from typing import Self

import torch
from torch import Tensor, nn

from rlkit_plugins.functional.statistics import rescale
from rlkit_plugins.transforms.base import KeyedTransform
from rlkit_plugins.transforms.state import RunningMoments


class Normalizer(KeyedTransform):
    """Keeps running moments for each key. Only an env's real steps update them."""

    stateful = True

    def _set_up(self, clip: float | None, eps: float) -> None:
        if eps <= 0 or (clip is not None and clip <= 0):
            raise self._error(f"clip={clip} and eps={eps} must be positive.")
        self.clip, self.eps = clip, eps
        # TorchRL puts every attached transform in eval mode, so `training` cannot be the switch.
        self.frozen = False
        self.moments = nn.ModuleList(RunningMoments() for _ in self.in_keys)

    def freeze(self) -> Self:
        """Stop updating the statistics, as evaluation needs."""
        self.frozen = True
        return self

    def unfreeze(self) -> Self:
        self.frozen = False
        return self

    def _observe(self, index: int, samples: Tensor) -> None:
        moments = self._moments(index, samples, allocate=True)
        if not self.frozen:
            moments.update(samples)

    def _moments(self, index: int, value: Tensor, *, allocate: bool = False) -> RunningMoments:
        moments = self.moments[index]
        assert isinstance(moments, RunningMoments)
        if allocate:
            moments.allocate(value.shape[1:], value.device)
        elif not moments.has_shape:
            raise self._error(
                "it has no statistics, as only an env's steps update them. Use the env's "
                "transform.clone(), or load its state_dict()."
            )
        shape = moments.mean.shape
        if value.shape[1 if allocate else value.ndim - len(shape) :] != shape:
            raise self._error(
                f"its statistics have shape {list(shape)}, but {self.in_keys[index]!r} has "
                f"{list(value.shape)}."
            )
        return moments

    def _rescale(self, centred: Tensor, moments: RunningMoments, like: Tensor) -> Tensor:
        return rescale(centred, moments.variance, self.eps, self.clip).to(float_dtype(like.dtype))


def float_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.float32
