"""Running normalisation of observations."""

from torch import Tensor
from torchrl.data import TensorSpec

from rlkit_plugins.transforms.base import Keys
from rlkit_plugins.transforms.normalizer import Normalizer, float_dtype
from rlkit_plugins.transforms.specs import spec_like


class NormalizeObservation(Normalizer):
    """Subtracts the running mean, divides by the running deviation, and clips to ``±clip``.

    Every observation that an env produces, first and final ones included, counts once, and it
    counts before it is normalised. The envs of a batch share the statistics.
    """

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
        self._observe(index, value)
        return self._map(index, value)

    def _map(self, index: int, value: Tensor) -> Tensor:
        moments = self._moments(index, value)
        return self._rescale(value - moments.mean, moments, like=value)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        bounds = None if self.clip is None else (-self.clip, self.clip)
        return spec_like(spec, dtype=float_dtype(spec.dtype), bounds=bounds)
