"""Action heads: from a trunk's features to the parameters of a distribution."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchrl.data import Binary, Bounded, Categorical, MultiCategorical, TensorSpec, Unbounded
from torchrl.modules import IndependentNormal

from rlkit_plugins.distributions import IndependentCategorical
from rlkit_plugins.errors import UsageError
from rlkit_plugins.host_arrays import ArrayFunction, array_function
from rlkit_plugins.modules.networks import orthogonal

_LARGEST_BOUND = 1e9  # One beyond this stands for none.


class GaussianHead(nn.Module):
    """A linear mean, and a learned deviation that does not depend on the observation.

    With ``units``, ``[2, *shape]``, both are measured from ``units[0]`` in steps of ``units[1]``.
    """

    units: Tensor | None

    def __init__(
        self, features: int, shape: torch.Size, log_std: float, units: Tensor | None = None
    ) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, shape.numel()), gain=0.01)
        self.log_std = nn.Parameter(torch.full(shape, float(log_std)))
        self.register_buffer("units", units)

    def _scale(self) -> Tensor:
        return self.log_std.exp() if self.units is None else self.log_std.exp() * self.units[1]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.mean(features)
        if self.log_std.ndim != 1:
            loc = loc.view(features.shape[:-1] + self.log_std.shape)
        if self.units is not None:
            loc = self.units[0] + self.units[1] * loc
        return loc, self._scale().expand_as(loc)

    def array_function(self, rows: int) -> ArrayFunction | None:
        if (mean := array_function(self.mean, rows)) is None:
            return None
        scale = self._scale().expand(rows, *self.log_std.shape).numpy(force=True)
        units = None if self.units is None else tuple(self.units.numpy(force=True))

        def parameters(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            loc = mean(x).reshape(len(x), *scale.shape[1:])
            return loc if units is None else units[0] + units[1] * loc, scale[: len(x)]

        return parameters


def action_units(spec: TensorSpec) -> Tensor | None:
    """Return the middle of each component's bounds and half their distance, unless all are ±1.

    A component with one bound has its middle one unit inside it.
    """
    if not isinstance(spec, Bounded):
        return None
    low, high = (bound.cpu().float().expand(spec.shape) for bound in (spec.low, spec.high))
    has_low, has_high = low > -_LARGEST_BOUND, high < _LARGEST_BOUND
    low = low.where(has_low, (high - 2).where(has_high, -1))
    high = high.where(has_high, low + 2)
    middle, half = (high + low) / 2, ((high - low) / 2).where(high > low, 1)
    return torch.stack([middle, half]) if middle.any() or (half != 1).any() else None


class ChoicesHead(nn.Module):
    """Logits ``[..., *counts.shape, counts.max()]``, which are -inf past each of ``counts``."""

    padding: Tensor

    def __init__(self, features: int, counts: Tensor) -> None:
        super().__init__()
        unused = torch.arange(int(counts.max())) >= counts.cpu().unsqueeze(-1)
        self.register_buffer("padding", torch.where(unused, -math.inf, 0.0), persistent=False)
        self.logits = orthogonal(nn.Linear(features, unused.numel()), gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(features).unflatten(-1, self.padding.shape) + self.padding

    def array_function(self, rows: int) -> ArrayFunction | None:
        if (logits := array_function(self.logits, rows)) is None:
            return None
        padding = self.padding.numpy(force=True)
        return lambda x: logits(x).reshape(len(x), *padding.shape) + padding


def action_head(
    features: int, spec: TensorSpec, log_std: float, scale_actions: bool
) -> tuple[nn.Module, list[str], dict[str, Any]]:
    """Return the head, the names of its outputs, and ``ProbabilisticActor``'s arguments."""
    joint = {"distribution_kwargs": {"event_dim": len(spec.shape)}}
    if type(spec) is Categorical and not spec.shape:
        head = orthogonal(nn.Linear(features, spec.n), gain=0.01)
        return head, ["logits"], {"distribution_class": torch.distributions.Categorical}
    if isinstance(spec, MultiCategorical | Binary):
        counts = spec.nvec if isinstance(spec, MultiCategorical) else torch.tensor(2)
        choices = ChoicesHead(features, counts.expand(spec.shape))
        return choices, ["logits"], {"distribution_class": IndependentCategorical, **joint}
    if isinstance(spec, Bounded | Unbounded) and spec.dtype.is_floating_point:
        units = action_units(spec) if scale_actions else None
        gaussian = GaussianHead(features, torch.Size(spec.shape), log_std, units)
        return gaussian, ["loc", "scale"], {"distribution_class": IndependentNormal, **joint}
    raise UsageError(
        "ActorCritic takes a Categorical, MultiCategorical, Binary or float action, not "
        f"{type(spec).__name__} of shape {list(spec.shape)}. For a batched env, pass "
        "env.action_spec_unbatched."
    )
