"""Action heads: from a trunk's features to the parameters of a distribution."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torchrl.data import Binary, Bounded, Categorical, MultiCategorical, TensorSpec, Unbounded
from torchrl.modules import IndependentNormal

from rlkit_plugins.distributions import IndependentCategorical
from rlkit_plugins.errors import UsageError
from rlkit_plugins.host_arrays import ArrayFunction, array_function
from rlkit_plugins.modules.networks import orthogonal


class GaussianHead(nn.Module):
    """A linear mean, and a learned deviation that does not depend on the observation."""

    def __init__(self, features: int, shape: torch.Size, log_std: float) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, shape.numel()), gain=0.01)
        self.log_std = nn.Parameter(torch.full(shape, float(log_std)))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.mean(features)
        if self.log_std.ndim != 1:
            loc = loc.view(features.shape[:-1] + self.log_std.shape)
        return loc, self.log_std.exp().expand_as(loc)

    def array_function(self, rows: int) -> ArrayFunction | None:
        if (mean := array_function(self.mean, rows)) is None:
            return None
        scale = self.log_std.exp().expand(rows, *self.log_std.shape).numpy(force=True)
        return lambda x: (mean(x).reshape(len(x), *scale.shape[1:]), scale[: len(x)])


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
    features: int, spec: TensorSpec, log_std: float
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
        gaussian = GaussianHead(features, torch.Size(spec.shape), log_std)
        return gaussian, ["loc", "scale"], {"distribution_class": IndependentNormal, **joint}
    raise UsageError(
        "ActorCritic takes a Categorical, MultiCategorical, Binary or float action, not "
        f"{type(spec).__name__} of shape {list(spec.shape)}. For a batched env, pass "
        "env.action_spec_unbatched."
    )
