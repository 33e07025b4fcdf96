"""Generalised advantage estimation over collected batches."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from rlkit_plugins.compact import final_observations
from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional.returns import generalized_advantage
from rlkit_plugins.lowering import flatten_modules, lower
from rlkit_plugins.tensor_level import END_OF_LIFE, Key, Tensors, in_next

_CHUNK_ELEMENTS = 2**23  # Bounds the float copy that a network makes of uint8 pixels.


class GAE(TensorDictModuleBase):
    """Writes ``"advantage"``, ``"value_target"`` and ``"state_value"`` into a batch.

    The batch is ``[..., time]``, full or compact. A truncated step bootstraps from its true final
    observation; a terminated one, or one marked ``"end-of-life"``, does not bootstrap.

    Args:
        value_network: a feed-forward critic that writes ``value_key``.
        skip_existing: trust the values that the batch already holds, such as those written while
            acting, instead of computing them again.
    """

    def __init__(
        self,
        *,
        gamma: float,
        lmbda: float,
        value_network: TensorDictModuleBase,
        skip_existing: bool = False,
        value_key: Key = "state_value",
        reward_key: Key = "reward",
    ) -> None:
        super().__init__()
        if not (0 <= gamma <= 1 and 0 <= lmbda <= 1):
            raise UsageError(f"GAE: gamma={gamma} and lmbda={lmbda} must be between 0 and 1.")
        if value_network is None or "is_init" in value_network.in_keys:
            raise UsageError("GAE takes a feed-forward critic. For others, use TorchRL's GAE.")
        self.gamma, self.lmbda, self.skip_existing = gamma, lmbda, skip_existing
        self.value_network, self.value_key, self.reward_key = value_network, value_key, reward_key
        self._stages = [lower(module) for module in flatten_modules(value_network)]
        after = [*value_network.in_keys, reward_key, "done", "terminated"]
        self.in_keys = [*value_network.in_keys, *map(in_next, after)]
        self.out_keys = ["advantage", "value_target", value_key]

    @torch.no_grad()
    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        if not batch.ndim or "time" in batch.names[:-1]:
            raise UsageError(f"GAE: the last dim of the batch must be time, not {batch.names}.")

        def read(key: Key) -> Tensor:
            value = batch[key]
            return value.reshape(-1, batch.batch_size[-1], *value.shape[batch.ndim :])

        inputs = {key: read(key) for key in self.value_network.in_keys}
        if self.skip_existing and self.value_key in batch:
            value = read(self.value_key)
        else:
            value = self._values({key: x.flatten(0, 1) for key, x in inputs.items()})
            value = value.unflatten(0, (-1, batch.batch_size[-1]))
        reward, done, terminated = (
            read(in_next(key)) for key in (self.reward_key, "done", "terminated")
        )
        if reward.shape != value.shape:
            raise UsageError(
                f"GAE: rewards have shape {list(reward.shape)} and values {list(value.shape)}."
            )
        if (final := final_observations(batch)) is not None:
            final_inputs = {
                key: final.values[key]
                if key in final.values
                else read(in_next(key))[final.env, final.time]
                for key in inputs
            }
            next_value = final.shifted(value, self._values(final_inputs))
        else:
            next_value = self._next_values(value, inputs, {k: read(in_next(k)) for k in inputs})
        if in_next(END_OF_LIFE) in batch:
            lost = read(in_next(END_OF_LIFE))
            done, terminated = done | lost, terminated | lost
        # One flag for each env applies to all of its agents.
        done, terminated = (
            flag.view(*flag.shape, *[1] * (value.ndim - flag.ndim)) for flag in (done, terminated)
        )
        advantage = generalized_advantage(
            reward, value, next_value, done, terminated, self.gamma, self.lmbda
        )
        for key, result in zip(self.out_keys, (advantage, advantage + value, value), strict=True):
            batch.set(key, result.reshape(batch.batch_size + result.shape[2:]))
        return batch

    def _next_values(self, value: Tensor, now: Tensors, after: Tensors) -> Tensor:
        """Reuse the following step's value wherever it saw the very same observation."""
        differs = torch.zeros(value.shape[:2], dtype=torch.bool, device=value.device)
        differs[:, -1] = True
        for key, observation in now.items():
            changed = after[key][:, :-1] != observation[:, 1:]
            differs[:, :-1] |= changed.unsqueeze(-1).flatten(2).any(-1)
        next_value = value.roll(-1, 1)
        next_value[differs] = self._values({key: x[differs] for key, x in after.items()})
        return next_value

    def _values(self, inputs: Tensors) -> Tensor:
        """Run the critic on ``[rows, ...]`` inputs."""
        rows = max(1, _CHUNK_ELEMENTS // sum(x[0].numel() for x in inputs.values()))
        values = []
        for parts in zip(*(x.split(rows) for x in inputs.values()), strict=True):
            data = dict(zip(inputs, parts, strict=True))
            for stage in self._stages:
                stage(data, parts[0].shape[:1])
            values.append(data[self.value_key])
        return torch.cat(values)
