"""State whose shape is known only once data arrives."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlkit_plugins.functional.statistics import Numbers, merge_moments, rescale
from rlkit_plugins.host_arrays import runs_on_arrays


class LazyState(nn.Module):
    """Buffers that start empty, follow ``.to(device)`` and load into a fresh instance."""

    def store(self, name: str, value: Tensor) -> None:
        """Copy ``value`` into a buffer: in place where it fits, as a CUDA graph may hold it."""
        buffer = getattr(self, name)
        if (buffer.shape, buffer.dtype, buffer.device) == (value.shape, value.dtype, value.device):
            buffer.copy_(value.detach())
        else:
            # A tensor made in inference mode could not be updated outside it.
            with torch.inference_mode(False):
                setattr(self, name, value.detach().clone())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state:
                self.store(name, state[prefix + name].to(buffer.device))
        super()._load_from_state_dict(state, prefix, *args)


class EnvRows(LazyState):
    """One row of episode state for each env."""

    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.empty(0))

    def read(self, rows: Tensor | None) -> Tensor:
        return self.values if rows is None else self.values[rows]

    def write(self, rows: Tensor | None, values: Tensor) -> None:
        if rows is None:
            self.store("values", values)
        else:
            self.values[rows] = values.detach()


class RunningMoments(LazyState):
    """The mean and variance of all samples so far, in float64."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.empty(0, dtype=torch.float64))
        self.register_buffer("variance", torch.empty(0, dtype=torch.float64))

    @property
    def has_shape(self) -> bool:
        return self.mean.numel() > 0

    def allocate(self, shape: torch.Size, device: torch.device | None) -> None:
        """Start at mean 0 and variance 1, unless there are statistics already."""
        if not self.has_shape:
            self.store("count", self.count.to(device))
            self.store("mean", torch.zeros(shape, dtype=torch.float64, device=device))
            self.store("variance", torch.ones(shape, dtype=torch.float64, device=device))

    def normalize(
        self, values: Numbers, eps: float, clip: float | None, *, centre: bool, add: Numbers
    ) -> Numbers:
        """Count the samples ``add``, ``[n, *shape]``, and then scale ``values``, in float64."""
        if isinstance(values, Tensor) and runs_on_arrays(values):
            array = values.numpy()
            samples = add if add is None else array if add is values else np.asarray(add)
            return torch.from_numpy(self.normalize(array, eps, clip, centre=centre, add=samples))
        state: tuple[Numbers, ...] = (self.count, self.mean, self.variance)
        if on_arrays := isinstance(values, np.ndarray):
            count, mean, variance = (buffer.numpy() for buffer in state)
            exact = values.astype(np.float64)
            seen, samples = float(count), exact if add is values else add
        else:
            count, mean, variance = state
            exact = values.double()
            seen, samples = count, add if add is None else add.detach().double()
        if samples is not None:
            count[...], mean[...], variance[...] = merge_moments(seen, mean, variance, samples)
        result = rescale(exact - mean if centre else exact, variance, eps, clip)
        if on_arrays:
            return np.asarray(result, values.dtype if values.dtype.kind == "f" else np.float32)
        return result.to(float_dtype(values.dtype))


def float_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.float32
