"""Chooses the quickest call for a recorded operation whose operands and result stay in place.

In order of preference, that is numpy on views of the same memory, where a small operation costs a
fifth of torch's; torch, writing straight into the result; or torch, and then a copy.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit_plugins.host_arrays import LARGEST_ARRAY, LARGEST_PRODUCT

type Call = Callable[[], object]

_aten = torch.ops.aten
_FLOATS = (torch.float32, torch.float64)
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_FILLS = {"ones_like": 1, "new_ones": 1, "zeros_like": 0, "new_zeros": 0, "zeros": 0}
# torch's function of the same name takes these operations' arguments, and ``out``.
_TAKE_OUT = {
    *_UFUNCS,
    *("mm", "addmm", "bmm", "baddbmm", "cat", "stack", "gather", "scatter_add", "argmax"),
    *("where", "clamp", "pow", "abs", "bitwise_and", "bitwise_not", "bitwise_or"),
}
_GRADIENTS = {
    _aten.tanh_backward.default: _aten.tanh_backward.grad_input,
    _aten.threshold_backward.default: _aten.threshold_backward.grad_input,
}


def calls_for(
    operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any, is_new: bool
) -> list[Call]:
    """Return the calls that leave the result of ``operation(*args, **kwargs)`` in ``out``.

    Args:
        out: a tensor, or one for each of several results.
        is_new: False if the operation writes into ``out`` itself, as ``add_`` does.
    """
    name = operation.overloadpacket.__name__
    if not is_new:
        return [partial(operation, *args, **kwargs)]
    if isinstance(out, Tensor):
        if out.dtype in (*_FLOATS, torch.bool) and (calls := _in_numpy(name, args, kwargs, out)):
            return calls
        if name in _TAKE_OUT or operation is _aten.sum.dim_IntList:
            return [partial(getattr(torch, name), *args, **kwargs, out=out)]
        if name == "relu":
            return [partial(torch.clamp_min, *args, 0, out=out)]
        if operation in _GRADIENTS:
            return [partial(_GRADIENTS[operation], *args, grad_input=out)]
        return [lambda: out.copy_(operation(*args, **kwargs))]

    def copy_results() -> None:
        for buffer, result in zip(out or (), operation(*args, **kwargs) or (), strict=True):
            if buffer is not None:
                buffer.copy_(result)

    return [copy_results]


def _in_numpy(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], out: Tensor) -> list[Call]:
    """Return no calls where torch is as quick, or might promote types differently."""
    result = out.numpy()
    if name in _FILLS or name == "scalar_tensor":
        return [partial(result.fill, _FILLS.get(name, args[0]))]
    dtypes = {x.dtype for x in args if isinstance(x, Tensor)}
    if kwargs or len(dtypes) != 1 or (dtype := dtypes.pop()) not in _FLOATS:
        return []
    if not all(isinstance(x, Tensor | int | float) for x in args):
        return []
    arrays = [torch.as_tensor(x, dtype=dtype, device="cpu").numpy() for x in args]
    if name in ("mm", "addmm"):
        *bias, left, right = arrays
        if left.shape[0] * right.size > LARGEST_PRODUCT or not out.is_contiguous():
            return []
        product = partial(np.dot, left, right, result)
        return [product, *(partial(np.add, result, x, result) for x in bias)]
    # torch's tanh takes ten times as long as numpy's, whatever the size.
    if name != "tanh" and max(x.size for x in (*arrays, result)) > LARGEST_ARRAY:
        return []
    if name == "mean":
        total = partial(np.add.reduce, arrays[0], None, None, result)
        return [total, partial(np.divide, result, arrays[0].size, result)]
    if name == "rsub":
        name, arrays = "sub", arrays[::-1]
    if name in _UFUNCS and len(arrays) == _UFUNCS[name].nin:
        return [partial(_UFUNCS[name], *arrays, out=result)]
    return []
