"""Estimators of advantages and value targets over collected batches."""

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from rlkit_plugins.compact import final_observations
from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional.returns import generalized_advantage, n_step_returns
from rlkit_plugins.keys import END_OF_LIFE, Key, as_path, in_next
from rlkit_plugins.objectives.batch_values import BatchValues


class Estimator(TensorDictModuleBase):
    """Writes ``"advantage"``, ``"value_target"`` and ``"state_value"`` into a batch.

    The batch is ``[..., time]``, full or compact. A truncated step bootstraps from its true final
    observation; a terminated one, or one marked ``"end-of-life"``, does not bootstrap.

    Args:
        value_network: a feed-forward critic that writes ``value_key``. With None every value is
            zero, so the batch must hold whole episodes.
        skip_existing: trust the values that the batch already holds, such as those written while
            acting, instead of computing them again.
    """

    def __init__(
        self,
        *,
        gamma: float,
        value_network: TensorDictModuleBase | None = None,
        skip_existing: bool = False,
        value_key: Key = "state_value",
        reward_key: Key = "reward",
    ) -> None:
        super().__init__()
        if not 0 <= gamma <= 1:
            raise self._error(f"gamma={gamma} must be between 0 and 1.")
        inputs = [] if value_network is None else value_network.in_keys
        if any(as_path(key)[-1] == "is_init" for key in inputs):
            raise self._error("it takes a feed-forward critic. For others, use TorchRL's GAE.")
        self.gamma, self.skip_existing = gamma, skip_existing
        self.value_network, self.value_key, self.reward_key = value_network, value_key, reward_key
        self._values = None if value_network is None else BatchValues(value_network, value_key)
        self.in_keys = [*inputs, *map(in_next, [*inputs, reward_key, "done", "terminated"])]
        self.out_keys = ["advantage", "value_target", value_key]

    def _advantage(
        self, reward: Tensor, value: Tensor, next_value: Tensor, done: Tensor, terminated: Tensor
    ) -> Tensor:
        raise NotImplementedError

    def _error(self, message: str) -> UsageError:
        return UsageError(f"{type(self).__name__}: {message}")

    @torch.no_grad()
    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        if not batch.ndim or "time" in batch.names[:-1]:
            raise self._error(f"the last dim of the batch must be time, not {batch.names}.")

        def read(key: Key) -> Tensor:
            value = batch[key]
            return value.reshape(-1, batch.batch_size[-1], *value.shape[batch.ndim :])

        reward, done, terminated = (
            read(in_next(key)) for key in (self.reward_key, "done", "terminated")
        )
        if self._values is None:
            if not done[:, -1].all():
                raise self._error(
                    "with no value_network, the return of an unfinished episode is unknown. "
                    "Collect with episodes_per_batch."
                )
            value = next_value = torch.zeros_like(reward)
        else:
            stored = self.skip_existing and self.value_key in batch
            value = read(self.value_key) if stored else self._values.now(read)
            if reward.shape != value.shape:
                raise self._error(
                    f"rewards have shape {list(reward.shape)} and values {list(value.shape)}."
                )
            next_value = self._values.after(read, value, final_observations(batch))
        if in_next(END_OF_LIFE) in batch:
            lost = read(in_next(END_OF_LIFE)).bool()
            done, terminated = done | lost, terminated | lost
        # One flag for each env applies to all of its agents.
        done, terminated = (
            flag.view(*flag.shape, *[1] * (value.ndim - flag.ndim)) for flag in (done, terminated)
        )
        advantage = self._advantage(reward, value, next_value, done, terminated)
        for key, result in zip(self.out_keys, (advantage, advantage + value, value), strict=True):
            batch.set(key, result.reshape(batch.batch_size + result.shape[2:]))
        return batch


class GAE(Estimator):
    """Generalised advantage estimation (Schulman et al. 2016). See ``Estimator`` for the rest."""

    def __init__(
        self, *, lmbda: float, value_network: TensorDictModuleBase, **options: Any
    ) -> None:
        super().__init__(value_network=value_network, **options)
        if not 0 <= lmbda <= 1:
            raise self._error(f"lmbda={lmbda} must be between 0 and 1.")
        if value_network is None:
            raise self._error("it takes a feed-forward critic. MonteCarloReturns needs none.")
        self.lmbda = lmbda

    def _advantage(
        self, reward: Tensor, value: Tensor, next_value: Tensor, done: Tensor, terminated: Tensor
    ) -> Tensor:
        return generalized_advantage(
            reward, value, next_value, done, terminated, self.gamma, self.lmbda
        )


class NStepReturns(Estimator):
    """The target is ``steps`` rewards and then a value; fewer where the episode or batch ends."""

    def __init__(self, *, steps: int, value_network: TensorDictModuleBase, **options: Any) -> None:
        super().__init__(value_network=value_network, **options)
        if steps < 1 or value_network is None:
            raise self._error(f"it needs a value_network, and steps={steps} must be positive.")
        self.steps = steps

    def _advantage(
        self, reward: Tensor, value: Tensor, next_value: Tensor, done: Tensor, terminated: Tensor
    ) -> Tensor:
        return n_step_returns(reward, next_value, done, terminated, self.gamma, self.steps) - value


class MonteCarloReturns(Estimator):
    """The target is the discounted return to the episode's end.

    A critic, if given, is the baseline, and stands in for what a time limit or the batch cuts off.
    """

    def _advantage(
        self, reward: Tensor, value: Tensor, next_value: Tensor, done: Tensor, terminated: Tensor
    ) -> Tensor:
        steps = reward.shape[1]
        return n_step_returns(reward, next_value, done, terminated, self.gamma, steps) - value
