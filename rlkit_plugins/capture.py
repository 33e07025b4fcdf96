"""Runs a function eagerly, traced, compiled, or as a CUDA graph. Nothing else makes that choice."""

import functools
import importlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch
from tensordict.nn import CudaGraphModule

from rlkit_plugins.log_filter import not_logging
from rlkit_plugins.tensor_level import Tensors
from rlkit_plugins.tracing import Trace

TensorFunction = Callable[[Tensors], Tensors]

# Dynamo's guards have checked the inputs already, and a small graph is mostly such overhead.
_OPTIONS: dict[str, Any] = {"size_asserts": False, "alignment_asserts": False}
_OPTIONS["cpp.use_decompose_tanh"] = True  # Quicker than torch's own.
_MOST_TRACES = 8  # Past that, something changes all the time.


def has_compiler() -> bool:
    """Whether the C++ compiler that ``torch.compile`` would call can build what it writes."""
    default = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    path = shutil.which(os.environ.get("CXX", default))
    return path is not None and _can_build(path, sysconfig.get_path("include"))


@functools.cache
def _can_build(compiler: str, headers: str) -> bool:
    if not Path(headers, "Python.h").exists():
        return False
    if sys.platform != "linux":
        return True
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-fopenmp", "-shared", "-fPIC", "-I", headers, "-o", f"{folder}/a"]
        source = b"#include <Python.h>\n#include <omp.h>\n#include <concepts>\n"
        trial = subprocess.run([compiler, *flags, "-xc++", "-"], input=source, capture_output=True)
    return trial.returncode == 0


def capture(
    function: TensorFunction,
    *,
    compile: bool = False,
    cuda_graph: bool = False,
    fullgraph: bool = True,
    trace_while: Callable[[], Hashable] | None = None,
) -> TensorFunction:
    """Return ``function`` in the requested mode. Every call runs it exactly once.

    It may call ``torch.autograd.grad``. It must not read tensors back to the host, and whatever
    changes between calls must be an input or a tensor that is updated in place.

    Args:
        trace_while: trace a CPU function that is not compiled. A trace is used while this returns
            the same, so it should return the Python values that ``function`` depends on.
    """
    if compile:
        function = _compiled(function, fullgraph)
    elif trace_while is not None:
        function = Traces(function, trace_while)
    return _graphed(function) if cuda_graph else function


def _compiled(function: TensorFunction, fullgraph: bool) -> TensorFunction:
    # On import it warns of a CUDA toolkit that has no GPU, even to compile for a CPU.
    with not_logging(tools := "torch.utils.cpp_extension", "No CUDA runtime is found"):
        importlib.import_module(tools)
    compiled = torch.compile(function, fullgraph=fullgraph, dynamic=False, options=_OPTIONS)
    # Dynamo counts recompilations per code object, so every learner of a sweep adds to one total.
    settings = torch._dynamo.config.patch(trace_autograd_ops=True, recompile_limit=256)
    return settings(compiled)


class Traces:
    """Keeps a trace of ``function`` for each of its ``settings`` and input shapes."""

    def __init__(self, function: TensorFunction, settings: Callable[[], Hashable]) -> None:
        self._function, self._settings = function, settings
        self._traces: dict[Hashable, Trace] = {}

    def _kind(self, data: Tensors) -> Hashable:
        return self._settings(), *((key, x.shape, x.dtype) for key, x in data.items())

    def finished(self, data: Tensors) -> Trace | None:
        """Return the trace for ``data``, if calling it would run none of ``function``'s Python."""
        trace = self._traces.get(self._kind(data))
        return trace if trace is not None and trace.is_ready else None

    def __call__(self, data: Tensors) -> Tensors:
        if (trace := self._traces.get(kind := self._kind(data))) is None:
            if len(self._traces) == _MOST_TRACES:
                return self._function(data)
            trace = self._traces[kind] = Trace(self._function)
        return trace(data)


def _graphed(function: TensorFunction) -> TensorFunction:
    graphs: dict[tuple, CudaGraphModule] = {}

    def replay(data: Tensors) -> Tensors:
        shapes = tuple((key, value.shape) for key, value in data.items())
        if shapes not in graphs:
            # The lambda hides any in_keys, which would make CudaGraphModule expect a TensorDict.
            graphs[shapes] = CudaGraphModule(lambda inputs: function(inputs), warmup=3)
        return graphs[shapes](data)

    return replay
