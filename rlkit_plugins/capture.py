"""Runs a function eagerly, compiled, or as a CUDA graph. Nothing else makes that choice."""

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import torch
from tensordict.nn import CudaGraphModule

from rlkit_plugins.tensor_level import Tensors

TensorFunction = Callable[[Tensors], Tensors]

# Dynamo's guards have checked the inputs already, and a small graph is mostly such overhead.
_OPTIONS: dict[str, Any] = {"size_asserts": False, "alignment_asserts": False}


def has_compiler() -> bool:
    """Whether the C++ compiler that ``torch.compile`` would call is installed."""
    default = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", default)) is not None


def capture(
    function: TensorFunction,
    *,
    compile: bool = False,
    cuda_graph: bool = False,
    fullgraph: bool = True,
) -> TensorFunction:
    """Return ``function`` in the requested mode. Every call runs it exactly once.

    It may call ``torch.autograd.grad``. It must not read tensors back to the host, and whatever
    changes between calls must be an input or a tensor that is updated in place.
    """
    if compile:
        function = _compiled(function, fullgraph)
    return _graphed(function) if cuda_graph else function


def _compiled(function: TensorFunction, fullgraph: bool) -> TensorFunction:
    compiled = torch.compile(function, fullgraph=fullgraph, dynamic=False, options=_OPTIONS)
    # Dynamo counts recompilations per code object, so every learner of a sweep adds to one total.
    settings = torch._dynamo.config.patch(trace_autograd_ops=True, recompile_limit=256)
    return settings(compiled)


def _graphed(function: TensorFunction) -> TensorFunction:
    graphs: dict[tuple, CudaGraphModule] = {}

    def replay(data: Tensors) -> Tensors:
        shapes = tuple((key, value.shape) for key, value in data.items())
        if shapes not in graphs:
            # The lambda hides any in_keys, which would make CudaGraphModule expect a TensorDict.
            graphs[shapes] = CudaGraphModule(lambda inputs: function(inputs), warmup=3)
        return graphs[shapes](data)

    return replay
