"""What the two normalisers share."""

import warnings
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from rlkit_plugins import torchrl_private
from rlkit_plugins.keys import TRAJECTORY_IDS, Key, in_next
from rlkit_plugins.transforms.base import KeyedTransform
from rlkit_plugins.transforms.specs import spec_like
from rlkit_plugins.transforms.state import RunningMoments, float_dtype


class Normalizer(KeyedTransform):
    """Keeps running moments for each key, in which every real step counts once.

    They are the steps of its env, those written to its replay buffer, or those given to ``update``.
    Transforming stored data never counts.
    """

    stateful = True
    centres = True

    def _set_up(self, clip: float | None, eps: float) -> None:
        if eps <= 0 or (clip is not None and clip <= 0):
            raise self._error(f"clip={clip} and eps={eps} must be positive.")
        self.clip, self.eps = clip, eps
        # TorchRL puts every attached transform in eval mode, so `training` cannot be the switch.
        self.frozen = False
        self._moments = [RunningMoments() for _ in self.in_keys]
        self.moments = nn.ModuleList(self._moments)

    def freeze(self) -> Self:
        """Stop updating the statistics, as evaluation needs."""
        self.frozen = True
        return self

    def unfreeze(self) -> Self:
        self.frozen = False
        return self

    def _samples(self, index: int, steps: TensorDictBase) -> Tensor:
        """Return what stored ``steps``, of one batch dim, add to the statistics."""
        raise NotImplementedError

    @torch.no_grad()
    def update(self, batch: TensorDictBase) -> None:
        """Count a batch of new steps, as a normaliser that is only a network's layer needs."""
        if batch.ndim > 1 and TRAJECTORY_IDS not in batch:
            rows = torch.arange(batch.batch_size[:-1].numel()).view(*batch.batch_size[:-1], 1)
            batch = batch.copy().set(TRAJECTORY_IDS, rows.expand(batch.batch_size))
        real = batch.get(("collector", "mask"), None)
        steps = batch.reshape(-1) if real is None else batch.reshape(-1)[real.flatten()]
        if self.frozen or not len(steps):
            return
        for index, key in enumerate(self.in_keys):
            if key not in steps and in_next(key) not in steps:
                raise self._missing(key, steps)
            samples, count = self._samples(index, steps), self._moments[index].count
            # A buffer may be written on one device and sampled on another.
            if self._moments[index].has_shape or not count.is_cpu:
                samples = samples.to(count.device)
            self._count_and_map(index, samples, samples)

    def _inv_call(self, tensordict: Any) -> Any:
        # A replay buffer calls this on what is written to it, and an env on each action.
        if not (self.frozen or torchrl_private.in_env(self)):
            for batch in tensordict if isinstance(tensordict, list) else [tensordict]:
                if isinstance(batch, TensorDictBase):
                    self.update(self._through_earlier_transforms(batch.copy()))
        return tensordict

    def _through_earlier_transforms(self, batch: TensorDictBase) -> TensorDictBase:
        """Return written data as it will reach this transform when it is sampled."""
        chain = torchrl_private.chain_around(self)
        needed: set[Key] = {*self.in_keys, *map(in_next, self.in_keys)}
        feeding = []
        for earlier in reversed(chain[: chain.index(self)]):
            if needed.intersection(earlier.out_keys or ()):
                needed.update(earlier.in_keys or ())
                feeding.append(earlier)
        if feeding and "time" not in batch.names:
            # Steps are written in the order that they happened.
            batch = (batch if batch.ndim else batch.unsqueeze(0)).refine_names(..., "time")
        for earlier in reversed(feeding):
            batch = earlier(batch)
        return batch

    def _count_and_map(self, index: int, value: Tensor, samples: Tensor) -> Tensor:
        moments = self._moments[index]
        if not moments.has_shape or samples.shape[1:] != moments.mean.shape:
            moments.allocate(samples.shape[1:], torch.as_tensor(samples).device)
            if samples.shape[1:] != moments.mean.shape:
                raise self._wrong_shape(index, samples)
        add = None if self.frozen else samples
        return moments.normalize(value, self.eps, self.clip, centre=self.centres, add=add)

    def _map(self, index: int, value: Tensor) -> Tensor:
        moments = self._moments[index]
        if not moments.has_shape:
            if not torch.compiler.is_compiling():
                warnings.warn(
                    f"{type(self).__name__} has counted no steps yet, so it changes nothing. As a "
                    "network's layer it needs update(batch), or another one's state_dict().",
                    stacklevel=2,
                )
            return value.to(float_dtype(value.dtype), copy=True)
        shape = moments.mean.shape
        if value.shape[value.ndim - len(shape) :] != shape:
            raise self._wrong_shape(index, value)
        return moments.normalize(value, self.eps, self.clip, centre=self.centres, add=None)

    def _wrong_shape(self, index: int, value: Tensor) -> Exception:
        return self._error(
            f"its statistics have shape {list(self._moments[index].mean.shape)}, but "
            f"{self.in_keys[index]!r} has {list(value.shape)}."
        )

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        bounds = None if self.clip is None else (-self.clip, self.clip)
        return spec_like(spec, dtype=float_dtype(spec.dtype), bounds=bounds)
