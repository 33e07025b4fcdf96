"""Recorded operations as numpy calls on views of the tensors' memory.

A small operation costs a fifth of torch's there. Each builder takes the result's array and the
operation's own arguments, and returns no calls for a form that it does not cover.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit_plugins.host_arrays import LARGEST_ARRAY, LARGEST_PRODUCT

type Call = Callable[[], object]
type Array = np.ndarray

UFUNCS: dict[str, np.ufunc] = {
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
_FLOATS = (torch.float32, torch.float64)
_FILLS = {"ones_like": 1, "new_ones": 1, "zeros_like": 0, "new_zeros": 0, "zeros": 0}
_AT_ANY_SIZE = ("mm", "addmm", "tanh")  # torch's tanh takes ten times as long as numpy's.
_TINY_ARRAY = 4096  # Past this, torch is quicker at sums, and at what takes numpy several passes.
_NARROW = 16  # torch takes three times as long as numpy for a product with this few columns.


def numpy_calls(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> list[Call]:
    """Return no calls where torch is as quick, or might promote types differently."""
    joins = name in ("cat", "stack")
    tensors = list(args[0]) if joins else [x for x in args if isinstance(x, Tensor)]
    results = [out] if isinstance(out, Tensor) else list(out or ())
    known = (*_FLOATS, torch.bool, torch.int64)
    if not results or any(x is None or x.dtype not in known for x in (*tensors, *results)):
        return []
    result: Any = out.numpy() if isinstance(out, Tensor) else [x.numpy() for x in results]
    if name in _FILLS or name == "scalar_tensor":
        return [partial(result.fill, _FILLS.get(name, args[0]))]
    if max(x.numel() for x in (*tensors, *results)) > LARGEST_ARRAY and name not in _AT_ANY_SIZE:
        return []
    if name == "copy_" or (name == "_to_copy" and args[0].dtype == torch.bool):
        return [partial(np.copyto, result, tensors[-1].numpy(), "unsafe")]
    if name == "add_" and type(args[1]) is int and not kwargs:
        return [partial(np.add, result, args[1], result)]
    dtypes = {x.dtype for x in (tensors[1:] if name == "where" else tensors)}
    if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _FLOATS:
        return []
    operands = [x.numpy() if isinstance(x, Tensor) else x for x in args]
    if name in ("mm", "addmm"):
        return [] if kwargs else _product(result, *operands[::-1])
    if name == "std_mean":
        return _std_mean(result, operands[0]) if kwargs.get("correction", 1) == 1 else []
    if kwargs:
        return []
    if joins:
        return _joined(result, [x.numpy() for x in tensors], *args[1:])
    if name in _BUILDERS:
        return _BUILDERS[name](result, *operands)
    if name == "rsub":
        name, args = "sub", args[::-1]
    if name in UFUNCS and len(args) == UFUNCS[name].nin:
        arrays = [torch.as_tensor(x, dtype=dtype, device="cpu").numpy() for x in args]
        return [partial(UFUNCS[name], *arrays, out=result)]
    return []


def _product(out: Array, right: Array, left: Array, *bias: Array) -> list[Call]:
    add: list[Call] = [partial(np.add, out, x, out) for x in bias]
    if not out.flags.c_contiguous:
        return []
    if len(left) * right.size <= LARGEST_PRODUCT:
        return [partial(np.dot, left, right, out), *add]
    rows = math.gcd(len(left), 256)
    is_slow = right.shape[1] <= _NARROW and left.flags.c_contiguous and right.flags.f_contiguous
    if not (is_slow and rows >= 32 and rows * right.size <= LARGEST_PRODUCT):
        return []
    blocks, filled = (x.reshape(-1, rows, x.shape[1]) for x in (left, out))
    return [partial(np.matmul, blocks, right, filled), *add]


def _joined(out: Array, parts: list[Array], dim: int = 0) -> list[Call]:
    if parts[0].ndim < out.ndim:
        parts = [np.expand_dims(part, dim) for part in parts]
    if any(part.ndim != out.ndim or not part.size for part in parts):
        return []
    return [partial(np.concatenate, parts, dim, out)]


def _tanh_gradient(out: Array, outer: Array, tanh: Array) -> list[Call]:
    if out.size > _TINY_ARRAY:
        return []
    slope = partial(np.subtract, out.dtype.type(1), out, out)
    return [partial(np.square, tanh, out), slope, partial(np.multiply, out, outer, out)]


def _mean(out: Array, x: Array, *dims: Any) -> list[Call]:
    if dims:
        return []
    return [partial(np.add.reduce, x, None, None, out), partial(np.divide, out, x.size, out)]


def _sum(out: Array, x: Array, dims: Sequence[int] | None = None, keep: bool = False) -> list[Call]:
    if not (dims and x.ndim and x.size <= _TINY_ARRAY):
        return []
    return [partial(np.add.reduce, x, tuple(dims), None, out, keep)]


def _std_mean(results: list[Array], x: Array) -> list[Call]:
    deviation, mean = results
    if mean.size != 1:
        return []
    deviation, mean, centred = deviation.reshape(()), mean.reshape(()), np.empty(x.size, x.dtype)
    return [
        *_mean(mean, x),
        partial(np.subtract, x, mean, centred.reshape(x.shape)),
        partial(np.vecdot, centred, centred, deviation),
        partial(np.divide, deviation, x.size - 1, deviation),
        partial(np.sqrt, deviation, deviation),
    ]


def _length(out: Array, x: Array, *options: Any) -> list[Call]:
    if options or x.ndim != 1:
        return []
    return [partial(np.vecdot, x, x, out), partial(np.sqrt, out, out)]


def _power(out: Array, x: Any, exponent: Any) -> list[Call]:
    if isinstance(exponent, np.ndarray) or exponent not in (1, 2):
        return []
    return [partial(np.square if exponent == 2 else np.positive, x, out)]


def _clamp(out: Array, x: Array, low: Any = None, high: Any = None) -> list[Call]:
    if low is None or high is None:
        return []
    return [partial(np.maximum, x, low, out=out), partial(np.minimum, out, high, out=out)]


def _where(out: Array, condition: Array, first: Any, second: Any) -> list[Call]:
    return [partial(np.copyto, out, second), partial(np.copyto, out, first, "same_kind", condition)]


def _argmax(out: Array, x: Array, dim: int | None = None, keep: bool = False) -> list[Call]:
    return [] if dim is None or keep else [partial(x.argmax, dim, out)]


def _squared_error(out: Array, x: Array, target: Array, reduction: int = 1) -> list[Call]:
    if reduction:
        return []
    return [partial(np.subtract, x, target, out), partial(np.square, out, out)]


def _squared_error_gradient(
    out: Array, outer: Array, x: Array, target: Array, reduction: int
) -> list[Call]:
    if reduction:
        return []
    twice = partial(np.add, out, out, out)
    return [partial(np.subtract, x, target, out), twice, partial(np.multiply, out, outer, out)]


_BUILDERS: dict[str, Callable[..., list[Call]]] = {
    "tanh_backward": _tanh_gradient,
    "mean": _mean,
    "sum": _sum,
    "linalg_vector_norm": _length,
    "pow": _power,
    "clamp": _clamp,
    "where": _where,
    "argmax": _argmax,
    "mse_loss": _squared_error,
    "mse_loss_backward": _squared_error_gradient,
}
