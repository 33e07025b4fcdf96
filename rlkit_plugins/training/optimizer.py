"""Gradient clipping, Adam and RMSprop, in one pass of torch's fused kernel and no host reads."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError

_PAST_BIAS_CORRECTION = 1e9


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
        self._parameters, first = list(parameters), parameters[0]
        for parameter in parameters:
            # The kernel walks through memory, and so needs each tensor to have no gaps.
            if torch.empty_like(parameter).stride() != parameter.stride():
                parameter.data = parameter.data.contiguous()
        self._sizes = [parameter.numel() for parameter in parameters]
        self._orders = [None if x.is_contiguous() else x.dim_order() for x in parameters]
        self._gradient = first.new_zeros(sum(self._sizes))
        self._mean, self._square = (torch.zeros_like(self._gradient) for _ in range(2))
        self._parts = [
            list(map(_as_the_kernel_takes, self._like_parameters(flat)))
            for flat in (self._gradient, self._mean, self._square)
        ]
        # None is float64: torch.compile takes such a scalar for a Python float, and drops updates.
        self._count = first.new_zeros((), dtype=torch.int64)
        self.lr, self._divisor, self._step = (
            first.new_full((), x, dtype=torch.float32) for x in (lr, 1, _PAST_BIAS_CORRECTION)
        )

    def _like_parameters(self, flat: Tensor) -> list[Tensor]:
        pairs = zip(flat.split(self._sizes), self._parameters, strict=True)
        return [part.as_strided(x.shape, x.stride()) for part, x in pairs]

    def take(self, gradients: Sequence[Tensor], max_norm: float | None) -> Tensor:
        """Keep ``gradients`` for ``apply``, to be clipped to ``max_norm``. Returns their length."""
        parts = [
            (part if order is None else part.permute(order)).reshape(-1)
            for part, order in zip(gradients, self._orders, strict=True)
        ]
        norm = torch.linalg.vector_norm(torch.cat(parts, out=self._gradient))
        if max_norm is None:
            self._divisor.fill_(1)
        else:
            self._divisor.copy_(((norm + 1e-6) / max_norm).clamp_min(1))
        self._count.add_(1)
        if self._is_adam:
            self._step.copy_(self._count)
        return norm

    def apply(self) -> None:
        torchrl_private.fused_adam(
            list(map(_as_the_kernel_takes, self._parameters)),
            *self._parts,
            step=self._step,
            lr=self.lr,
            betas=self._betas,
            eps=self._eps,
            divisor=self._divisor,
        )

    def _saved_moments(self) -> dict[str, list[Tensor]]:
        moments = {"square": self._square} | ({"mean": self._mean} if self._is_adam else {})
        return {name: self._like_parameters(flat) for name, flat in moments.items()}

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


def _as_the_kernel_takes(tensor: Tensor) -> Tensor:
    """Return a contiguous view. Any other tensor would be copied."""
    return tensor if tensor.is_contiguous() else tensor.detach().as_strided([tensor.numel()], [1])
