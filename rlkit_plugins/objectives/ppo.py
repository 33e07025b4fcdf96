"""The clipped PPO loss in one pass."""

from collections.abc import Sequence

import torch
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import ClipPPOLoss

from rlkit_plugins.functional import losses
from rlkit_plugins.functional.statistics import masked_mean
from rlkit_plugins.objectives.policy_gradient import PolicyGradientLoss, check_choices
from rlkit_plugins.tensor_level import Tensors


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
        results: Tensors = {}
        log_ratio = self._log_ratio(data, log_prob, self._mask(data, log_prob))
        ratio = log_ratio.exp()
        results["kl_approx"] = -log_ratio.mean()
        results["ESS"] = ratio.mean(0).square() / ratio.square().mean(0)
        results["max_ratio"], results["mean_ratio"] = ratio.max(), ratio.mean()
        if value is not None and self.log_explained_variance:
            target = data[self.tensor_keys.value_target]
            unexplained, total = (x.var(0, correction=0) for x in (target - value, target))
            eps = torch.finfo(target.dtype).eps
            results["explained_variance"] = 1 - unexplained / (total + eps)
        return results

    def _log_ratio(self, data: Tensors, log_prob: Tensor, mask: Tensor | None) -> Tensor:
        log_ratio = log_prob - self._get(data, self.tensor_keys.sample_log_prob, like=log_prob)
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
