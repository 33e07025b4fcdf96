"""Records a function's operations once, and replays them on a CPU with no compiler.

A small network's update is a few hundred tiny operations, and most of its time goes to Python,
autograd, allocating and making views. A replay has none of those: each result has a buffer that is
chosen beforehand, so every view is made once, and what is left is a list of calls that fill the
buffers. The results are the eager ones, up to rounding.
"""

import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate, map_arg

from rlkit_plugins.kernels import Call, calls_for
from rlkit_plugins.keys import Key
from rlkit_plugins.tensor_level import Tensors

_aten = torch.ops.aten
_recording = threading.RLock()  # torch.fx patches classes, for the whole process, as it records.


class Trace:
    """Runs ``function`` on inputs of one shape. Every call runs it exactly once.

    The first call is eager, so that lazy state exists. The second records the operations, and the
    later ones replay them. The shapes of their results must not depend on the data.
    """

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self._function, self._warm = function, False
        self._program: _Program | None = None
        self._keys: list[Key] = []

    @property
    def is_ready(self) -> bool:
        return self._program is not None

    def __call__(self, data: Tensors) -> Tensors:
        if self._program is None:
            run = self._record if self._warm else self._function
            self._warm = True
            return run(data)
        if self._program.is_stale():
            self._program = _Program(self._module)
        return dict(zip(self._keys, self._program(data.values()), strict=True))

    def _record(self, data: Tensors) -> Tensors:
        result: Tensors = {}

        def flat(*inputs: Tensor) -> tuple[Tensor, ...]:
            result.update(self._function(dict(zip(data, inputs, strict=True))))
            return tuple(result.values())

        # One tensor that is given twice would be recorded as one input.
        copies = (x.clone(memory_format=torch.contiguous_format) for x in data.values())
        with _recording:
            self._module = make_fx(flat)(*copies)
        self._module.graph.eliminate_dead_code()
        self._keys, self._program = list(result), _Program(self._module)
        return result


class _Program:
    """The calls that do what a recorded ``module`` does. Making them computes nothing."""

    def __init__(self, module: GraphModule) -> None:
        *nodes, output = module.graph.nodes
        self._inputs: list[Tensor] = []
        self._calls: list[Call] = []
        values: dict[Node, Any] = {}
        held: dict[int, Tensor] = {}
        memory, finished = _Memory(), _last_uses(module.graph.nodes)
        for node in nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                tensor = operator.attrgetter(node.target)(module)
                held[id(tensor)], values[node] = tensor, tensor.detach()
            elif node.op == "placeholder":
                values[node] = memory.take(node)
                self._inputs.append(values[node])
            elif (view := _as_view(node)) is not None:
                values[node] = view(*args, **kwargs)
            else:
                written = _written(node)
                values[node] = memory.take(node) if written is None else values[written]
                self._calls += calls_for(node.target, args, kwargs, values[node], written is None)
            memory.release(finished[node])
        self._outputs = [values[node] for node in output.args[0]]
        self._held = list(held.values())
        self._addresses = [tensor.data_ptr() for tensor in self._held]

    def is_stale(self) -> bool:
        """Whether a tensor that it reads has moved, as a parameter does when given new ``data``."""
        return list(map(Tensor.data_ptr, self._held)) != self._addresses

    def __call__(self, inputs: Iterable[Tensor]) -> list[Tensor]:
        # Like torch, it lets a NaN or an infinity pass without a warning.
        with torch.inference_mode(), np.errstate(all="ignore"):
            for buffer, value in zip(self._inputs, inputs, strict=True):
                buffer.copy_(value)
            for call in self._calls:
                call()
        return [buffer.clone() for buffer in self._outputs]


class _Memory:
    """Hands out buffers, the most recently released first, since those are still in the cache."""

    def __init__(self) -> None:
        self._free: dict[tuple[int, torch.dtype], list[Tensor]] = defaultdict(list)
        self._taken: dict[Node, list[Tensor]] = defaultdict(list)

    def take(self, node: Node) -> Any:
        """Return a buffer laid out as each tensor that ``node`` gave when it was recorded."""

        def like(recorded: Any) -> Tensor | None:
            if recorded is None:
                return None
            free = self._free[size := recorded.numel(), dtype := recorded.dtype]
            flat = free.pop() if free else torch.empty(size, dtype=dtype, device="cpu")
            self._taken[node].append(flat)
            return flat.as_strided(recorded.shape, recorded.stride())

        return map_aggregate(node.meta.get("val"), like)

    def release(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for flat in self._taken.pop(node, ()):
                self._free[flat.numel(), flat.dtype].append(flat)


def _last_uses(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """Return, for each node, the nodes whose memory nothing after it reads, through any view."""
    owners: dict[Node, Node] = {}
    last: dict[Node, Node] = {}
    for node in nodes:
        source: Any = None
        if node.op == "call_function":
            source = node.args[0] if _as_view(node) else _written(node)
        owners[node] = node if source is None else owners[source]
        for used in node.all_input_nodes:
            last[owners[used]] = node
    finished = defaultdict(list)
    for owner, node in last.items():
        finished[node].append(owner)
    return finished


def _as_view(node: Any) -> Callable[..., Any] | None:
    """Return the function that makes the node's result, if that only looks into its operand."""
    operation = node.target
    if operation in (operator.getitem, _aten._unsafe_view.default) or operation.is_view:
        return operation
    if torch.Tag.inplace_view in operation.tags:
        # Such as squeeze_, which would change the operand's shape for the earlier calls too.
        name, overload = operation.__name__.split(".")
        return getattr(getattr(_aten, name.removesuffix("_")), overload)
    return None


def _written(node: Any) -> Node | None:
    """Return the operand that the node writes its result into, if any."""
    name = node.target.overloadpacket.__name__
    in_place = name.endswith("_") and not name.startswith("_")
    return node.args[0] if in_place else node.kwargs.get("out")
