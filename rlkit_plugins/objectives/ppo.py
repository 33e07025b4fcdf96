"""The clipped PPO loss in one pass."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import ClipPPOLoss

from rlkit_plugins.functional import losses
from rlkit_plugins.functional.statistics import Numbers, masked_mean
from rlkit_plugins.host_arrays import runs_on_arrays
from rlkit_plugins.keys import Key
from rlkit_plugins.objectives.policy_gradient import PolicyGradientLoss, check_choices
from rlkit_plugins.tensor_level import Tensors

_FLOAT32_EPS = 2.0**-23


class FusedPPOLoss(PolicyGradientLoss, ClipPPOLoss):
    """TorchRL's ``ClipPPOLoss``, with one pass over a shared trunk and no host reads.

    The arguments, ``set_keys`` and the outputs are the stock ones. It also returns ``"kl"``, the
    low-variance estimate mean(r - 1 - log r), for a KL stop. The networks are always called as
    they are, so ``functional`` changes nothing. Assigning a number to ``clip_epsilon``,
    ``clip_value`` or a coefficient updates its tensor in place, so compiled steps follow it.
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        critic_network: TensorDictModuleBase | None = None,
        *,
        clip_epsilon: float = 0.2,
        entropy_bonus: bool = True,
        samples_mc_entropy: int = 1,
        entropy_coeff: float = 0.01,
        critic_coeff: float | None = None,
        loss_critic_type: str = "smooth_l1",
        normalize_advantage: bool = False,
        normalize_advantage_exclude_dims: Sequence[int] = (),
        clip_value: bool | float | None = None,
        reduction: str | None = None,
        log_explained_variance: bool = True,
        functional: bool = False,
        device: torch.device | None = None,
    ) -> None:
        check_choices(loss_critic_type, reduction)
        super().__init__(
            actor_network,
            critic_network,
            clip_epsilon=float(clip_epsilon),
            entropy_bonus=entropy_bonus,
            samples_mc_entropy=samples_mc_entropy,
            entropy_coeff=float(entropy_coeff),
            critic_coeff=critic_coeff if critic_coeff is None else float(critic_coeff),
            loss_critic_type=loss_critic_type,
            normalize_advantage=normalize_advantage,
            normalize_advantage_exclude_dims=tuple(normalize_advantage_exclude_dims),
            clip_value=clip_value or None,
            reduction=reduction,
            log_explained_variance=log_explained_variance,
            functional=False,
            device=device,
        )
        self._fuse(actor_network, None if critic_coeff == 0 else critic_network)

    def _diagnostics(self, data: Tensors, log_prob: Tensor, value: Tensor | None) -> Tensors:
        log_ratio = self._log_ratio(data, log_prob, self._mask(data, log_prob))
        inputs = [log_ratio, log_ratio.exp()]
        if value is not None and self.log_explained_variance:
            inputs += [value.detach(), data[self.tensor_keys.value_target].detach()]
        if not runs_on_arrays(log_ratio):
            return _summarize(*inputs)
        results = _summarize(*(x.numpy() for x in inputs))
        return {name: torch.from_numpy(np.asarray(x)) for name, x in results.items()}

    def _log_ratio(self, data: Tensors, log_prob: Tensor, mask: Tensor | None) -> Tensor:
        log_ratio = log_prob - self._get(
            data, self.tensor_keys.sample_log_prob, shape=log_prob.shape
        )
        return log_ratio if mask is None else log_ratio.where(mask, 0)

    def _objective(
        self, data: Tensors, log_prob: Tensor, advantage: Tensor, mask: Tensor | None
    ) -> Tensors:
        log_ratio = self._log_ratio(data, log_prob, mask)
        ratio = log_ratio.exp()
        gain, clipped = losses.clipped_surrogate(ratio, advantage, self.clip_epsilon)
        return {
            "loss_objective": -self._reduce(gain, mask),
            "clip_fraction": masked_mean(clipped.float(), mask),
            "kl": masked_mean(ratio.detach() - log_ratio.detach(), mask) - 1,
        }


def _summarize(
    log_ratio: Numbers, ratio: Numbers, value: Numbers = None, target: Numbers = None
) -> dict[Key, Numbers]:
    """Return the stock loss's statistics, from tensors or arrays."""
    steps, total = len(ratio), ratio.sum(0)
    results: dict[Key, Numbers] = {
        "kl_approx": log_ratio.sum() / -math.prod(ratio.shape),
        "ESS": total * total / (ratio * ratio).sum(0) / steps,
        "max_ratio": ratio.max(),
        "mean_ratio": ratio.sum() / math.prod(ratio.shape),
    }
    if value is not None:
        left, whole = (
            ((x - x.sum(0) / steps) ** 2).sum(0) / steps for x in (target - value, target)
        )
        results["explained_variance"] = 1 - left / (whole + _FLOAT32_EPS)
    return results
