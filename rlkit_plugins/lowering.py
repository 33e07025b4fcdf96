"""Turns TensorDict modules into plain calls on dicts of tensors.

A policy or critic is any stock TorchRL module. Its sequences are flattened into stages. A stage
that only calls a function is called directly, and any other gets a TensorDict of its own, so
one unusual module costs only its own overhead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import (
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    TensorDictSequential,
)
from torch import Tensor
from torchrl.modules import IndependentNormal, OneHotCategorical, SafeProbabilisticModule

from rlkit_plugins import torchrl_private
from rlkit_plugins.distributions import IndependentCategorical
from rlkit_plugins.functional import distributions
from rlkit_plugins.host_arrays import array_function
from rlkit_plugins.keys import Key, as_path
from rlkit_plugins.tensor_level import TensorModule, Tensors, leaves, offers

Stage = Callable[[Tensors, torch.Size], None]
"""Adds a module's outputs to the data, given the data and its batch size."""

_SINGLE: Any = (Tensor, np.ndarray)
_SEQUENCES = (TensorDictSequential.forward, ProbabilisticTensorDictSequential.forward)
_DISTRIBUTIONS = (ProbabilisticTensorDictModule.forward, SafeProbabilisticModule.forward)
_FAMILIES: dict[type, tuple[tuple[str, ...], distributions.Family]] = {
    torch.distributions.Categorical: (("logits",), distributions.CATEGORICAL),
    OneHotCategorical: (("logits",), distributions.ONE_HOT),
    IndependentCategorical: (("logits",), distributions.CATEGORICAL),
    IndependentNormal: (("loc", "scale"), distributions.GAUSSIAN),
}


def flatten_modules(module: Any, *, outermost: bool = True) -> list[Any]:
    """Return the modules that ``module`` runs, in order."""
    if (
        isinstance(module, TensorDictSequential)
        and type(module).forward in _SEQUENCES
        and not (module.partial_tolerant or torchrl_private.has_hooks(module))
        and module.inplace in (None, True)
        and (outermost or not torchrl_private.hides_outputs(module))
    ):
        children = module.module
        children = children.values() if isinstance(children, torch.nn.ModuleDict) else children
        return [leaf for child in children for leaf in flatten_modules(child, outermost=False)]
    return [module]


def is_layer(module: Any) -> bool:
    """Whether ``module`` is a transform of ours, used inside a network."""
    return offers(module, "forward_tensors", instead_of=["forward"])


def is_plain(module: Any) -> bool:
    """Whether ``module`` runs without a TensorDict."""
    return is_layer(module) or (
        isinstance(module, TensorDictModule)
        and torchrl_private.calls_module_plainly(module)
        and not torchrl_private.has_hooks(module)
    )


def lower(module: Any) -> Stage:
    """Return the quickest stage that does what ``module`` does."""
    if is_layer(module):
        return _LayerStage(module)
    if is_plain(module):
        return _PlainStage(module.module, tuple(module.in_keys), tuple(module.out_keys))
    return _OrdinaryStage(module)


def lower_to_arrays(module: Any, rows: int) -> Stage | None:
    """Return a stage that does the same on numpy arrays, for a small network of known layers."""
    if is_layer(module) or not is_plain(module) or len(module.in_keys) != 1:
        return None
    function = array_function(module.module, rows)
    return function and _PlainStage(function, tuple(module.in_keys), tuple(module.out_keys))


@dataclass
class _LayerStage:
    layer: TensorModule

    def __call__(self, data: Tensors, batch_size: torch.Size) -> None:
        data.update(self.layer.forward_tensors(data))


@dataclass
class _PlainStage:
    function: Callable[..., Any]
    in_keys: tuple[Key, ...]
    out_keys: tuple[Key, ...]

    def __call__(self, data: Tensors, batch_size: torch.Size) -> None:
        result = self.function(*[data.get(key) for key in self.in_keys])
        if isinstance(result, _SINGLE):
            if len(self.out_keys) == 1:
                data[self.out_keys[0]] = result
                return
            result = (result,)
        elif isinstance(result, dict | TensorDictBase):
            named = all(key in result for key in self.out_keys)
            result = [result[key] for key in self.out_keys] if named else (result,)
        for key, value in zip(self.out_keys, result or (), strict=True):
            if key != "_":
                data[key] = value


@dataclass
class _OrdinaryStage:
    module: Callable[[TensorDictBase], TensorDictBase]

    def __call__(self, data: Tensors, batch_size: torch.Size) -> None:
        data.update(leaves(self.module(TensorDict(data, batch_size))))


@dataclass(frozen=True)
class ActionHead:
    """A probabilistic module whose distribution we can compute as pure functions."""

    family: distributions.Family
    parameter_keys: Sequence[Key]
    action_key: Key
    log_prob_key: Key | None


def lower_head(module: Any) -> ActionHead | None:
    """Describe ``module``, or return None if it is anything but a plain known distribution."""
    if (
        not isinstance(module, ProbabilisticTensorDictModule)
        or type(module).forward not in _DISTRIBUTIONS
        or type(module).get_dist is not ProbabilisticTensorDictModule.get_dist
        or module.distribution_class not in _FAMILIES
        or set(module.distribution_kwargs) - {"event_dim"}
        or module.num_samples is not None
        or torchrl_private.has_hooks(module)
        or torchrl_private.has_own_generator(module)
    ):
        return None
    names, family = _FAMILIES[module.distribution_class]
    if issubclass(module.distribution_class, torch.distributions.Independent):
        family = distributions.joint(family, module.distribution_kwargs.get("event_dim", 1))
    given = {
        as_path(name)[-1]: key for name, key in zip(module.dist_keys, module.in_keys, strict=True)
    }
    if set(given) != set(names):
        return None
    log_prob_key = module.log_prob_key if module.return_log_prob else None
    parameter_keys = [given[name] for name in names]
    return ActionHead(family, parameter_keys, module.dist_sample_keys[0], log_prob_key)
