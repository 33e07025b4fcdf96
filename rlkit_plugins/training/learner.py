"""One update step: loss, gradient, clipping and the optimiser."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from rlkit_plugins.capture import TensorFunction, Traces, capture
from rlkit_plugins.errors import NotFiniteError, UsageError
from rlkit_plugins.keys import Key, as_path
from rlkit_plugins.tensor_level import Tensors, leaves, offers, upload
from rlkit_plugins.training.optimizer import Optimizer
from rlkit_plugins.training.traceable import is_traceable

_SMALL_STEP_BYTES = 512


class Learner:
    """Minimises the sum of a loss module's ``loss*`` outputs with Adam or RMSprop.

    ``loss`` is ours or a stock one, already on its device. With ours, a step never reads back
    to the host, and runs from the same code eagerly, compiled, or as a CUDA graph. Stock losses do
    read back, so they may compile in pieces and ignore ``cuda_graph``.

    Args:
        optimizer: ``"adam"``, which takes ``betas``, or ``"rmsprop"``, which takes ``alpha``.
        max_grad_norm: clip the length of the whole gradient to this.
        trace: unless compiling, replay the step's recorded operations on a CPU. That applies to our
            losses over networks made of our vector modules and torch's plain layers.
    """

    def __init__(
        self,
        loss: nn.Module,
        lr: float = 3e-4,
        *,
        optimizer: str = "adam",
        max_grad_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        alpha: float = 0.99,
        eps: float = 1e-8,
        compile: bool = False,
        cuda_graph: bool = False,
        trace: bool = False,
    ) -> None:
        self.loss, self.max_grad_norm = loss, max_grad_norm
        self._parameters = [p for p in loss.parameters() if p.requires_grad]
        if not self._parameters:
            raise UsageError("Learner: the loss has no parameters that require a gradient.")
        if lr < 0 or (max_grad_norm is not None and max_grad_norm <= 0):
            raise UsageError(
                f"Learner: lr={lr} and max_grad_norm={max_grad_norm} must be positive."
            )
        self.device = self._parameters[0].device
        self._optimizer = Optimizer(self._parameters, lr, optimizer, betas, alpha, eps)
        self._recurrent = any(as_path(key)[-1] == "is_init" for key in getattr(loss, "in_keys", ()))
        self._direct = not self._recurrent and offers(
            loss, "forward_tensors", instead_of=["forward"]
        )
        self._differentiate = capture(
            self._differentiate_once,
            compile=compile,
            fullgraph=self._direct,
            trace_while=self._settings if trace and self._direct and is_traceable(loss) else None,
        )
        graph = cuda_graph and self._direct and self.device.type == "cuda"
        self._update = capture(partial(self._update_with, self._differentiate), cuda_graph=graph)
        self._names: tuple[str, ...] = ()
        self._totals: Tensor | None = None
        self._steps = 0
        self._held: list[tuple[TensorFunction, Tensors]] | None = None

    def _settings(self) -> tuple[Any, ...]:
        values = (x for x in vars(self.loss).values() if isinstance(x, int | float | str | None))
        return self.max_grad_norm, *values

    def set_lr(self, lr: float) -> None:
        self._optimizer.lr.fill_(lr)

    def _read(self, batch: TensorDictBase) -> Tensors:
        keys = getattr(self.loss, "tensor_in_keys", None) if self._direct else None
        found = leaves(batch) if keys is None else {k: batch.get(k) for k in keys if k in batch}
        # A recurrent network needs the time dim, and any other sees a list of steps.
        merged = batch.ndim - 1 - self._recurrent
        if merged < 0:
            return {key: upload(value.unsqueeze(0), self.device) for key, value in found.items()}
        return {key: upload(value.flatten(0, merged), self.device) for key, value in found.items()}

    def minibatches(
        self, batch: TensorDictBase, size: int, count: int | None = None
    ) -> Iterator[Tensors]:
        """Yield each step of ``batch`` once, shuffled, in equal parts of at most ``size``.

        With ``count``, yield that many independent draws of ``size`` steps instead.
        """
        if self._recurrent:
            raise UsageError(
                "Learner.minibatches shuffles steps, which a recurrent network cannot learn from. "
                "Pass whole [envs, time] slices to Learner.step."
            )
        data, steps = self._read(batch), batch.batch_size.numel()
        if count is None:
            parts = torch.randperm(steps, device=self.device).tensor_split(math.ceil(steps / size))
        else:
            parts = torch.randint(steps, (count, size), device=self.device).unbind()
        if sum(x[0].nbytes for x in data.values() if isinstance(x, Tensor)) <= _SMALL_STEP_BYTES:
            # For small steps, one gather and views of it cost less than a gather for each part.
            order, sizes = torch.cat(parts), [len(part) for part in parts]
            if all(isinstance(value, Tensor) for value in data.values()):
                columns = (value.index_select(0, order).split(sizes) for value in data.values())
                yield from (dict(zip(data, x, strict=True)) for x in zip(*columns, strict=True))
                return
        for index in parts:
            yield {
                key: value.index_select(0, index) if isinstance(value, Tensor) else value[index]
                for key, value in data.items()
            }

    def step(self, minibatch: Tensors | TensorDictBase) -> dict[str, Tensor]:
        """Update once. Returns the loss's scalars and ``grad_norm``, still on the device."""
        data = minibatch if isinstance(minibatch, dict) else self._read(minibatch)
        if self._held is not None:
            # Making a trace patches torch in every thread, so only a finished one may be held.
            traces = self._differentiate
            if isinstance(traces, Traces) and (trace := traces.finished(data)):
                self._held.append((trace, data))
                return {}
            self.make_held_steps()
        ((names, values),) = self._update(data).items()
        self._count(names, values, 1)
        return dict(zip(names, values.unbind(), strict=True))

    def _count(self, names: Key, totals: Tensor, steps: int) -> None:
        self._names = tuple(names)
        self._totals = totals if self._totals is None else self._totals + totals
        self._steps += steps

    def hold_steps(self) -> None:
        """From now on ``step`` leaves what a trace can replay to ``make_held_steps``.

        Such a step reads its minibatch and the learning rate only then.
        """
        self._held = []

    def make_held_steps(self) -> None:
        if held := self._held:
            self._held = []
            results = [self._update_with(*step).popitem() for step in held]
            self._count(results[0][0], torch.stack([x for _, x in results]).sum(0), len(held))

    def _update_with(self, differentiate: TensorFunction, data: Tensors) -> Tensors:
        result = differentiate(data)
        self._optimizer.apply()
        return result

    def _differentiate_once(self, data: Tensors) -> Tensors:
        outputs: dict[Key, Tensor]
        if self._direct:
            outputs = self.loss.forward_tensors(data)  # type: ignore[operator]
        else:
            batch_size = next(iter(data.values())).shape[: 1 + self._recurrent]
            outputs = dict(self.loss(TensorDict(data, batch_size)).items())
        scalars = {
            str(name): value if value.ndim == 0 else value.mean()
            for name, value in outputs.items()
            if isinstance(value, Tensor)
        }
        first, *others = (value for name, value in scalars.items() if name.startswith("loss"))
        gradients = torch.autograd.grad(
            sum(others, first), self._parameters, allow_unused=True, materialize_grads=True
        )
        with torch.no_grad():
            scalars["grad_norm"] = self._optimizer.take(gradients, self.max_grad_norm)
            # One tensor, keyed by its names, is much cheaper to return from a graph than many.
            return {tuple(scalars): torch.stack([value.detach() for value in scalars.values()])}

    def read_stats(self) -> dict[str, float]:
        """Return the means of what ``step`` returned since the last call, in one host read.

        Raises:
            FloatingPointError: a loss or gradient was NaN or infinite.
        """
        if self._totals is None:
            return {}
        stats = dict(zip(self._names, (self._totals / self._steps).tolist(), strict=True))
        self._totals, self._steps = None, 0
        checked = (name for name in stats if name.startswith("loss") or name == "grad_norm")
        if bad := [name for name in checked if not math.isfinite(stats[name])]:
            raise NotFiniteError(
                f"{', '.join(bad)} became NaN or infinite in an update. Lower the learning rate, "
                "or check the network and the scale of the env's observations and rewards."
            )
        return stats

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimiser's state, flat in the order of the loss's parameters."""
        return self._optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        self._optimizer.load_state_dict(state_dict)
