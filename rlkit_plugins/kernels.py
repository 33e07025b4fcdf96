"""Chooses the quickest call for a recorded operation whose operands and result stay in place.

In order of preference, that is numpy on views of the same memory; torch, writing straight into the
result; or torch, and then a copy.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlkit_plugins.numpy_kernels import UFUNCS, Call, numpy_calls

_aten = torch.ops.aten
# torch's function of the same name takes these operations' arguments, and ``out``.
_TAKE_OUT = {
    *UFUNCS,
    *("mm", "addmm", "bmm", "baddbmm", "cat", "stack", "gather", "scatter_add", "argmax"),
    *("where", "clamp", "pow", "abs", "bitwise_and", "bitwise_not", "bitwise_or"),
}
_SAFE_IN_PLACE = ("cat", "copy_", "add_")  # One numpy call each, which allows for overlap.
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
    options = {key: x for key, x in kwargs.items() if key != "out"}
    if (is_new or name in _SAFE_IN_PLACE) and (calls := numpy_calls(name, args, options, out)):
        return calls
    if not is_new:
        return [partial(operation, *args, **kwargs)]
    if isinstance(out, Tensor):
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
