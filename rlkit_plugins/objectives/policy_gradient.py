"""All that the PPO and A2C losses share: everything but the actor's own objective."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional import losses
from rlkit_plugins.functional.statistics import masked_mean, standardize
from rlkit_plugins.keys import Key
from rlkit_plugins.objectives.fused_networks import FusedNetworks
from rlkit_plugins.tensor_level import Tensors


def check_choices(loss_critic_type: str, reduction: str | None) -> None:
    if loss_critic_type not in losses.DISTANCES:
        raise UsageError(
            f"loss_critic_type={loss_critic_type!r} must be one of {list(losses.DISTANCES)}."
        )
    if reduction not in (None, "mean", "sum", "none"):
        raise UsageError(f'reduction={reduction!r} must be "mean", "sum" or "none".')


class PolicyGradientLoss(LossModule):
    """Goes in front of a stock loss class, which keeps the options, keys and value estimator."""

    def _fuse(self, actor: Any, critic: Any | None) -> None:
        self._trains_critic = critic is not None
        self._networks = FusedNetworks(actor, critic, self.samples_mc_entropy)

    def _objective(
        self, data: Tensors, log_prob: Tensor, advantage: Tensor, mask: Tensor | None
    ) -> Tensors:
        """Return ``loss_objective`` and what to log about it. The arguments have one shape."""
        raise NotImplementedError

    def _diagnostics(self, data: Tensors, log_prob: Tensor, value: Tensor | None) -> Tensors:
        """Return the stock loss's further outputs, which a learner's step does without."""
        return {}

    @property
    def tensor_in_keys(self) -> list[Key]:
        """The keys that ``forward_tensors`` reads if they are there."""
        keys = self.tensor_keys
        own = [keys.action, keys.sample_log_prob, keys.advantage, keys.value_target]
        if self.clip_value is not None:
            own.append(keys.value)
        masks = torchrl_private.loss_mask_keys(self)
        return list(dict.fromkeys([*self._networks.in_keys, *own, *masks]))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if tensordict.get(self.tensor_keys.advantage, None) is None:
            # Stock estimators fail on a batch that has values but no next values.
            tensordict = tensordict.exclude(self.tensor_keys.value).copy()
            self.value_estimator(tensordict)
        found = {key: tensordict.get(key, None) for key in self.tensor_in_keys}
        data = {key: value for key, value in found.items() if value is not None}
        results, log_prob, value = self._compute(data, tensordict.batch_size)
        with torch.no_grad():
            results.update(self._diagnostics(data, log_prob, value))
        return torchrl_private.as_tensordict(results)

    def forward_tensors(self, data: Tensors) -> Tensors:
        """Return the losses of a flat minibatch, its ``entropy``, and any clip fractions."""
        return self._compute(data, self._get(data, self.tensor_keys.action).shape[:1])[0]

    def _compute(
        self, data: Tensors, batch_size: torch.Size
    ) -> tuple[Tensors, Tensor, Tensor | None]:
        """Return the outputs, and the log-probabilities and values behind them."""
        keys = self.tensor_keys
        log_prob, entropy, critic = self._networks(data, self._get(data, keys.action), batch_size)
        mask = self._mask(data, log_prob)
        results = self._objective(data, log_prob, self._advantage(data, log_prob, mask), mask)
        if self.entropy_bonus:
            mean = masked_mean(entropy, mask)
            reduced = mean if self.reduction == "mean" else self._reduce(entropy, mask)
            results["loss_entropy"], results["entropy"] = (
                -self.entropy_coeff * reduced,
                mean.detach(),
            )
        value = critic[keys.value] if self._trains_critic else None
        if value is not None:
            results.update(self._critic_terms(data, value))
        return results, log_prob, value

    def _advantage(self, data: Tensors, log_prob: Tensor, mask: Tensor | None) -> Tensor:
        advantage = self._get(data, self.tensor_keys.advantage, shape=(*log_prob.shape, 1))
        kept = [dim % advantage.ndim for dim in self.normalize_advantage_exclude_dims]
        advantage = advantage.squeeze(-1)
        dims = [dim for dim in range(advantage.ndim) if dim not in kept]
        if not self.normalize_advantage or all(advantage.shape[dim] == 1 for dim in dims):
            return advantage
        return standardize(advantage, dims, mask)

    def _critic_terms(self, data: Tensors, value: Tensor) -> Tensors:
        target = self._get(data, self.tensor_keys.value_target, shape=value.shape)
        mask = self._mask(data, value)
        terms: Tensors = {}
        if self.clip_value is None:
            error = losses.value_error(value, target, self.loss_critic_type)
        else:
            old_value = self._get(data, self.tensor_keys.value, shape=value.shape)
            error, clipped = losses.clipped_value_error(
                value, old_value, target, self.loss_critic_type, self.clip_value
            )
            terms["value_clip_fraction"] = masked_mean(clipped.float(), mask)
        error = self._reduce(error, mask)
        error = error.squeeze(-1) if error.ndim else error
        return {"loss_critic": self.critic_coeff * error, **terms}

    def _get(self, data: Tensors, key: Any, shape: tuple[int, ...] | None = None) -> Tensor:
        name = type(self).__name__
        if key not in data:
            raise KeyError(f"{name} needs {key!r} in the batch. set_keys renames its inputs.")
        if shape is not None and data[key].shape != shape:
            raise UsageError(
                f"{name}: {key!r} has shape {list(data[key].shape)}, but it must have "
                f"{list(shape)} to match the network's output."
            )
        return data[key].detach() if data[key].requires_grad else data[key]

    def _mask(self, data: Tensors, like: Tensor) -> Tensor | None:
        """Return which entries of ``like`` are real steps and not padding."""
        result = None
        for key in torchrl_private.loss_mask_keys(self):
            if key in data:
                mask = data[key]
                mask = mask.reshape((mask.shape + (1,) * like.ndim)[: like.ndim]).expand_as(like)
                result = mask if result is None else result & mask
        return result

    def _reduce(self, values: Tensor, mask: Tensor | None) -> Tensor:
        if self.reduction == "mean":
            return masked_mean(values, mask)
        values = values if mask is None else values.where(mask, 0)
        return values.sum() if self.reduction == "sum" else values
