"""Gradient clipping, Adam and RMSprop, in one pass of torch's fused kernel and no host reads."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError

_PAST_BIAS_CORRECTION = 1e9


class _Group:
    """The flat gradient and moments of parameters of one dtype, in the order of their memory."""

    def __init__(self, parameters: Sequence[Tensor], index: list[int]) -> None:
        self.index, self._parameters = index, [parameters[i] for i in index]
        # The kernel walks through memory, so each tensor must keep one layout, with no gaps.
        layouts = [torch.empty_like(x, device="meta") for x in self._parameters]
        self._strides = [x.stride() for x in layouts]
        self._orders = [None if x.is_contiguous() else x.dim_order() for x in layouts]
        self._sizes = [x.numel() for x in layouts]
        self.flat = {
            name: self._parameters[0].new_zeros(sum(self._sizes))
            for name in ("gradient", "mean", "square")
        }
        self._parts = [list(map(_contiguous_view, self.shaped(name))) for name in self.flat]

    def shaped(self, name: str) -> list[Tensor]:
        """Return a view of ``flat[name]`` for each parameter."""
        parts = zip(
            self.flat[name].split(self._sizes), self._parameters, self._strides, strict=True
        )
        return [part.as_strided(x.shape, stride) for part, x, stride in parts]

    def take(self, gradients: Sequence[Tensor]) -> Tensor:
        parts = [
            (gradients[i] if order is None else gradients[i].permute(order)).reshape(-1)
            for i, order in zip(self.index, self._orders, strict=True)
        ]
        return torch.linalg.vector_norm(torch.cat(parts, out=self.flat["gradient"]))

    def operands(self) -> list[list[Tensor]]:
        for x, stride in zip(self._parameters, self._strides, strict=True):
            if x.stride() != stride:
                x.data = x.new_empty_strided(x.shape, stride).copy_(x.detach())
        return [list(map(_contiguous_view, self._parameters)), *self._parts]


class Optimizer:
    """``take`` may be traced or compiled along with the loss. ``apply`` is one call after it.

    ``torch.optim`` spends more time in Python than a small network's whole step takes. RMSprop has
    no fused kernel, but it is Adam with no momentum and no bias correction.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        lr: float,
        kind: str,
        betas: tuple[float, float],
        alpha: float,
        eps: float,
    ) -> None:
        if kind not in ("adam", "rmsprop"):
            raise UsageError(f'Learner: optimizer={kind!r} must be "adam" or "rmsprop".')
        self._is_adam, self._eps = kind == "adam", eps
        self._betas = betas if self._is_adam else (0.0, alpha)
        first, self._sizes = parameters[0], [parameter.numel() for parameter in parameters]
        self._groups = [
            _Group(parameters, [i for i, x in enumerate(parameters) if x.dtype == dtype])
            for dtype in dict.fromkeys(x.dtype for x in parameters)
        ]
        # None is float64: torch.compile takes such a scalar for a Python float, and drops updates.
        self._count = first.new_zeros((), dtype=torch.int64)
        self.lr, self._divisor, self._step = (
            first.new_full((), x, dtype=torch.float32) for x in (lr, 1, _PAST_BIAS_CORRECTION)
        )

    def take(self, gradients: Sequence[Tensor], max_norm: float | None) -> Tensor:
        """Keep ``gradients`` for ``apply``, to be clipped to ``max_norm``. Returns their length."""
        norm, *others = (group.take(gradients) for group in self._groups)
        for other in others:
            norm = norm.hypot(other)
        if max_norm is None:
            self._divisor.fill_(1)
        else:
            self._divisor.copy_(((norm + 1e-6) / max_norm).clamp_min(1))
        self._count.add_(1)
        if self._is_adam:
            self._step.copy_(self._count)
        return norm

    def apply(self) -> None:
        for group in self._groups:
            torchrl_private.fused_adam(
                *group.operands(),
                step=self._step,
                lr=self.lr,
                betas=self._betas,
                eps=self._eps,
                divisor=self._divisor,
            )

    def _saved_moments(self) -> dict[str, list[Tensor]]:
        moments = {}
        for name in ("square", "mean") if self._is_adam else ("square",):
            views = {
                i: x for g in self._groups for i, x in zip(g.index, g.shaped(name), strict=True)
            }
            moments[name] = [views[i] for i in sorted(views)]
        return moments

    def state_dict(self) -> dict[str, Tensor]:
        """Return copies, each moment flat in the order of the parameters and of their indices."""
        moments = self._saved_moments().items()
        flat = {name: torch.cat([x.reshape(-1) for x in parts]) for name, parts in moments}
        return flat | {"count": self._count.clone(), "lr": self.lr.clone()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        # In place, because a graph holds on to these tensors.
        for name, parts in self._saved_moments().items():
            for part, saved in zip(parts, state[name].split(self._sizes), strict=True):
                part.copy_(saved.view(part.shape))
        self._count.copy_(state["count"].view(()))
        self.lr.copy_(state["lr"].view(()))


def _contiguous_view(tensor: Tensor) -> Tensor:
    """The kernel would copy any other tensor."""
    return tensor if tensor.is_contiguous() else tensor.detach().as_strided([tensor.numel()], [1])
