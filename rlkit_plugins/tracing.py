"""Replays a function's operations on a CPU, without Python or autograd, and with no compiler.

A small network's update is a few hundred operations of a microsecond or two, and Python and
autograd triple that. Recording takes a quarter of a second. The results are the eager ones, but for
the rounding of a large tanh.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from rlkit_plugins.keys import Key
from rlkit_plugins.tensor_level import Tensors

_aten = torch.ops.aten
_LARGE_TANH = 2**13
_ARITHMETIC = [
    overload
    for operation in (_aten.add, _aten.sub, _aten.mul, _aten.div)
    for overload in (operation.Tensor, operation.Scalar)
]
_MINUS_ONE = torch.tensor(-1.0, dtype=torch.float32, device="cpu")


class Trace:
    """Runs ``function`` on inputs of one shape. Every call runs it exactly once.

    The first call is eager, so that lazy state exists. The second records the operations, and the
    third hands them to torch's own interpreter.
    """

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self._function, self._call = function, self._warm_up
        self._keys: list[Key] = []

    def __call__(self, data: Tensors) -> Tensors:
        # A reshape is recorded as a view, which other strides might not allow.
        return self._call({key: value.contiguous() for key, value in data.items()})

    @property
    def is_ready(self) -> bool:
        return self._call == self._replay

    def _warm_up(self, data: Tensors) -> Tensors:
        self._call = self._record
        return self._function(data)

    def _record(self, data: Tensors) -> Tensors:
        result: Tensors = {}

        def flat(*inputs: Tensor) -> tuple[Tensor, ...]:
            result.update(self._function(dict(zip(data, inputs, strict=True))))
            return tuple(result.values())

        # One tensor that is given twice would be recorded as one input.
        self._graph = _simplified(make_fx(flat)(*(value.clone() for value in data.values())))
        self._keys, self._call = list(result), self._hand_over
        return result

    def _hand_over(self, data: Tensors) -> Tensors:
        outputs: list[Tensor] = []
        self._graph.register_forward_hook(lambda _, __, result: outputs.extend(result))
        # TorchScript is deprecated, but is in every torch that we support, and has no successor
        # that runs without a compiler.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            inputs = tuple(value.clone() for value in data.values())
            self._script: Any = torch.jit.trace(self._graph, inputs, check_trace=False).forward
        self._call = self._replay
        return dict(zip(self._keys, outputs, strict=True))

    def _replay(self, data: Tensors) -> Tensors:
        # Its optimiser would take seconds to start, and change the rounding.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            return dict(zip(self._keys, self._script(*data.values()), strict=True))


def _simplified(module: GraphModule) -> GraphModule:
    """Remove the operations that only autograd needed, and make large tanh quicker."""
    for node in module.graph.nodes:
        source: Any = node.args[0] if node.args else None
        if node.target in (_aten.detach.default, _aten.alias.default):
            node.replace_all_uses_with(source)
        elif node.target is _aten.t.default and source.target is _aten.t.default:
            node.replace_all_uses_with(source.args[0])
        elif node.target is _aten.view.default and _shape(node) == _shape(source):
            node.replace_all_uses_with(source)
        elif node.target is _aten.tanh.default and node.meta["val"].numel() >= _LARGE_TANH:
            node.target = _tanh
        elif node.target in _ARITHMETIC and type(node.args[1]) in (int, float):
            _make_constant(module, node)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def _make_constant(module: GraphModule, node: Any) -> None:
    """Give an operation its number as a tensor. Converting it costs as much as the operation."""
    if getattr(node.args[0].meta.get("val"), "dtype", None) == torch.float32:
        name = f"_number_of_{node.name}"
        module.register_buffer(name, torch.tensor(node.args[1], dtype=torch.float32))
        with module.graph.inserting_before(node):
            node.update_arg(1, module.graph.get_attr(name))
        node.target = node.target.overloadpacket.Tensor


def _tanh(x: Tensor) -> Tensor:
    # In half the time of torch's own, and within 2e-7 of it.
    half = (x + x).sigmoid_()
    return torch.add(_MINUS_ONE, half, alpha=2, out=half)


def _shape(node: Any) -> Any:
    return getattr(node.meta.get("val"), "shape", node)
