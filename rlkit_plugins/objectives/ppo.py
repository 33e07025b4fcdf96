"""The clipped PPO loss in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import ClipPPOLoss

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional import losses
from rlkit_plugins.functional.statistics import masked_mean, standardize
from rlkit_plugins.objectives.fused_networks import FusedNetworks
from rlkit_plugins.tensor_level import Key, Tensors


class FusedPPOLoss(ClipPPOLoss):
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
        if loss_critic_type not in losses.DISTANCES:
            raise UsageError(
                f"loss_critic_type={loss_critic_type!r} must be one of {list(losses.DISTANCES)}."
            )
        if reduction not in (None, "mean", "sum", "none"):
            raise UsageError(f'reduction={reduction!r} must be "mean", "sum" or "none".')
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
        self._trains_critic = critic_network is not None and critic_coeff != 0
        trained_critic = critic_network if self._trains_critic else None
        self._networks = FusedNetworks(actor_network, trained_critic, samples_mc_entropy)

    @property
    def tensor_in_keys(self) -> list[Key]:
        """The keys that ``forward_tensors`` reads if they are there."""
        keys = self.tensor_keys
        own = [keys.action, keys.sample_log_prob, keys.advantage, keys.value_target]
        if self.clip_value is not None:
            own.append(keys.value)
        return list(dict.fromkeys([*self._networks.in_keys, *own, *self._mask_keys()]))

    def _mask_keys(self) -> tuple[Key, ...]:
        return torchrl_private.loss_mask_keys(self)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.tensor_keys.advantage not in tensordict:
            # Stock estimators fail on a batch that has values but no next values.
            tensordict = tensordict.exclude(self.tensor_keys.value).copy()
            self.value_estimator(tensordict)
        data = {key: tensordict.get(key) for key in self.tensor_in_keys if key in tensordict}
        results, log_ratio, value = self._compute(data, tensordict.batch_size)
        with torch.no_grad():
            ratio = log_ratio.squeeze(-1).exp()
            results["kl_approx"] = -log_ratio.mean()
            results["ESS"] = ratio.mean(0).square() / ratio.square().mean(0)
            results["max_ratio"], results["mean_ratio"] = ratio.max(), ratio.mean()
            if value is not None and self.log_explained_variance:
                target = data[self.tensor_keys.value_target]
                unexplained, total = (x.var(0, correction=0) for x in (target - value, target))
                eps = torch.finfo(target.dtype).eps
                results["explained_variance"] = 1 - unexplained / (total + eps)
        return TensorDict(results)

    def forward_tensors(self, data: Tensors) -> Tensors:
        """Return the losses, ``entropy``, ``kl`` and the clip fractions of a flat minibatch."""
        return self._compute(data, self._get(data, self.tensor_keys.action).shape[:1])[0]

    def _compute(
        self, data: Tensors, batch_size: torch.Size
    ) -> tuple[Tensors, Tensor, Tensor | None]:
        keys = self.tensor_keys
        log_prob, entropy, critic = self._networks(data, self._get(data, keys.action), batch_size)
        old_log_prob = self._get(data, keys.sample_log_prob, like=log_prob)
        log_ratio = (log_prob - old_log_prob).unsqueeze(-1)
        mask = self._mask(data, log_ratio)
        if mask is not None:
            log_ratio = log_ratio.where(mask, 0)
        advantage = self._advantage(data, log_ratio, mask)
        ratio = log_ratio.exp()
        gain, clipped = losses.clipped_surrogate(ratio, advantage, self.clip_epsilon)
        results: Tensors = {"loss_objective": -self._reduce(gain, mask)}
        if self.entropy_bonus:
            entropy = entropy.unsqueeze(-1)
            results["loss_entropy"] = -self.entropy_coeff * self._reduce(entropy, mask)
            results["entropy"] = masked_mean(entropy.detach(), mask)
        results["clip_fraction"] = masked_mean(clipped.float(), mask)
        results["kl"] = masked_mean(ratio.detach() - log_ratio.detach(), mask) - 1
        value = critic[keys.value] if self._trains_critic else None
        if value is not None:
            results.update(self._critic_terms(data, value))
        return results, log_ratio, value

    def _advantage(self, data: Tensors, log_ratio: Tensor, mask: Tensor | None) -> Tensor:
        advantage = self._get(data, self.tensor_keys.advantage, like=log_ratio)
        if not self.normalize_advantage:
            return advantage
        kept = [dim % advantage.ndim for dim in self.normalize_advantage_exclude_dims]
        dims = [dim for dim in range(advantage.ndim) if dim not in kept]
        if all(advantage.shape[dim] == 1 for dim in dims):
            return advantage
        return standardize(advantage, dims, mask)

    def _critic_terms(self, data: Tensors, value: Tensor) -> Tensors:
        target = self._get(data, self.tensor_keys.value_target, like=value)
        mask = self._mask(data, value)
        terms: Tensors = {}
        if self.clip_value is None:
            error = losses.value_error(value, target, self.loss_critic_type)
        else:
            old_value = self._get(data, self.tensor_keys.value, like=value)
            error, clipped = losses.clipped_value_error(
                value, old_value, target, self.loss_critic_type, self.clip_value
            )
            terms["value_clip_fraction"] = masked_mean(clipped.float(), mask)
        return {"loss_critic": self.critic_coeff * self._reduce(error, mask), **terms}

    def _get(self, data: Tensors, key: Any, like: Tensor | None = None) -> Tensor:
        if key not in data:
            raise KeyError(f"FusedPPOLoss needs {key!r} in the batch. set_keys renames its inputs.")
        if like is not None and data[key].shape != like.shape:
            raise UsageError(
                f"FusedPPOLoss: {key!r} has shape {list(data[key].shape)}, but it must have "
                f"{list(like.shape)} to match the network's output."
            )
        return data[key].detach()

    def _mask(self, data: Tensors, like: Tensor) -> Tensor | None:
        """Return which entries of ``like`` are real steps and not padding."""
        result = None
        for key in self._mask_keys():
            if key in data:
                mask = data[key]
                mask = mask.reshape(*mask.shape, *[1] * (like.ndim - mask.ndim)).expand_as(like)
                result = mask if result is None else result & mask
        return result

    def _reduce(self, values: Tensor, mask: Tensor | None) -> Tensor:
        if self.reduction == "mean":
            return masked_mean(values, mask)
        values = values if mask is None else values.where(mask, 0)
        return values.sum() if self.reduction == "sum" else values.squeeze(-1)
