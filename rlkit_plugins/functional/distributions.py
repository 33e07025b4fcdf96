"""Action distributions as functions of their parameters, with no validation and no host reads.

Sampling is split into ``noise`` and ``sample`` so that a rollout can draw all its noise at once.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Family(NamedTuple):
    """The functions of one distribution. ``parameters`` is ``logits``, or ``loc, scale``."""

    noise: Callable[[Tensor], Tensor]  # (a tensor to fill) -> noise
    sample: Callable[..., Tensor]  # (noise, *parameters) -> action
    mode: Callable[..., Tensor]  # (*parameters) -> action
    works_on_arrays: bool  # sample and mode also take numpy arrays
    log_prob_and_entropy: Callable[..., tuple[Tensor, Tensor]]  # (action, *parameters)


def gumbel_noise(out: Tensor) -> Tensor:
    """Fill ``out`` with standard Gumbel noise, all of it finite."""
    return out.exponential_().clamp_min_(torch.finfo(out.dtype).tiny).log_().neg_()


def categorical_log_prob_and_entropy(action: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return log p(action) and the entropy, both ``[...]``, for logits ``[..., choices]``."""
    if action.shape != logits.shape[:-1]:
        raise ValueError(
            f"Actions of shape {list(action.shape)} do not index logits of shape "
            f"{list(logits.shape)}. They need shape {list(logits.shape[:-1])}."
        )
    log_probs = logits.log_softmax(-1)
    log_prob = log_probs.gather(-1, action.long().unsqueeze(-1)).squeeze(-1)
    # A masked choice has log-probability -inf, and 0 * -inf is NaN.
    finite = log_probs.clamp_min(torch.finfo(logits.dtype).min)
    return log_prob, -(finite.exp() * finite).sum(-1)


def gaussian_log_prob_and_entropy(
    action: Tensor, loc: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """Return log p(action) and the entropy of each component, both shaped like ``loc``."""
    if action.shape != loc.shape:
        raise ValueError(
            f"Actions have shape {list(action.shape)}, but their means have {list(loc.shape)}."
        )
    normaliser = scale.log().expand_as(loc) + _HALF_LOG_2PI
    return -0.5 * ((action - loc) / scale).square() - normaliser, normaliser + 0.5


def joint(family: Family, dims: int) -> Family:
    """Return the family whose actions hold independent components in their last ``dims`` dims."""
    summed = partial(_sum_components, family.log_prob_and_entropy, list(range(-dims, 0)))
    return family._replace(log_prob_and_entropy=summed) if dims else family


def _sum_components(
    function: Callable[..., tuple[Tensor, Tensor]], dims: list[int], *arguments: Tensor
) -> tuple[Tensor, Tensor]:
    log_prob, entropy = function(*arguments)
    return log_prob.sum(dims), entropy.sum(dims)


def _one_hot_mode(logits: Tensor) -> Tensor:
    index = logits.argmax(-1, keepdim=True)
    return torch.zeros_like(logits, dtype=torch.int64).scatter_(-1, index, 1)


CATEGORICAL = Family(
    noise=gumbel_noise,
    sample=lambda noise, logits: (logits + noise).argmax(-1),
    mode=lambda logits: logits.argmax(-1),
    works_on_arrays=True,
    log_prob_and_entropy=categorical_log_prob_and_entropy,
)
ONE_HOT = Family(
    noise=gumbel_noise,
    sample=lambda noise, logits: _one_hot_mode(logits + noise),
    mode=_one_hot_mode,
    works_on_arrays=False,
    log_prob_and_entropy=lambda action, logits: categorical_log_prob_and_entropy(
        action.long().argmax(-1), logits
    ),
)
GAUSSIAN = Family(
    noise=lambda out: out.normal_(),
    sample=lambda noise, loc, scale: loc + scale * noise,
    mode=lambda loc, scale: loc,
    works_on_arrays=True,
    log_prob_and_entropy=gaussian_log_prob_and_entropy,
)
