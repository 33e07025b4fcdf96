"""Runs small networks, and holds their data, in numpy.

At a few envs a torch operation costs several microseconds whatever its size, and a numpy one a
fraction of that. Acting needs no gradients, so it can use numpy views of the same parameters, or
copies of those on a GPU, which saves a round trip at every step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchrl.modules import MLP

from rlkit_plugins import torchrl_private

ArrayFunction = Callable[[np.ndarray], Any]

# Past this many multiplications in a layer torch is as fast, and numpy's BLAS starts threads.
LARGEST_PRODUCT = 2**18
LARGEST_ARRAY = 2**15
_ACTIVATIONS: dict[type, ArrayFunction] = {
    nn.Tanh: np.tanh,
    nn.ReLU: lambda x: np.maximum(x, 0),
    nn.Identity: lambda x: x,
}


def array_function(module: Any, rows: int) -> ArrayFunction | None:
    """Return ``module`` as a function of one float32 array, or None if it should stay in torch.

    The array has up to ``rows`` rows. A module of another kind can take part
    by having a method ``array_function(rows)``.
    """
    if not isinstance(module, nn.Module) or torchrl_private.has_hooks(module):
        return None
    kind = type(module)
    if "array_function" in vars(kind):
        return vars(kind)["array_function"](module, rows)
    if kind is nn.Linear:
        return _linear(module, rows)
    is_stock_mlp = kind is MLP and isinstance(module.out_features, int)
    if isinstance(module, nn.Sequential) and (
        kind.forward is nn.Sequential.forward or is_stock_mlp
    ):
        layers = [array_function(layer, rows) for layer in module]
        return None if None in layers else _in_turn([layer for layer in layers if layer])
    return _ACTIVATIONS.get(kind)


def _linear(layer: Any, rows: int) -> ArrayFunction | None:
    weight = layer.weight
    if weight.dtype != torch.float32 or layer.bias is None:
        return None
    if rows * weight.numel() > LARGEST_PRODUCT:
        return (lambda x: layer(torch.from_numpy(x)).numpy()) if weight.is_cpu else None
    matrix, bias = weight.numpy(force=True).T, layer.bias.numpy(force=True)
    return lambda x: x @ matrix + bias


def _in_turn(functions: Sequence[ArrayFunction]) -> ArrayFunction:
    def run(x: np.ndarray) -> np.ndarray:
        for function in functions:
            x = function(x)
        return x

    return run


def runs_on_arrays(value: Tensor) -> bool:
    """Whether arithmetic on a numpy view of ``value`` is quicker, and loses nothing."""
    return (
        not torch.compiler.is_compiling()
        and value.is_cpu
        and value.dtype in (torch.float32, torch.float64)
        and value.numel() <= LARGEST_ARRAY
        and not value.requires_grad
        and not torchrl_private.inside_vmap()
    )


def stack_steps(steps: Sequence[Any], dim: int) -> Tensor:
    """Stack tensors or arrays on a new ``dim``, into a contiguous tensor."""
    if isinstance(steps[0], Tensor):
        return torch.stack(list(steps), dim)
    return torch.from_numpy(np.array(steps)).movedim(0, dim).contiguous()


def flagged_rows(flags: Any) -> Any:
    """Return the index of the true rows of ``[rows, 1]`` flags, a tensor or array like them."""
    return flags.nonzero().select(1, 0) if isinstance(flags, Tensor) else flags.nonzero()[0]
