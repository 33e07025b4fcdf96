"""Transforms of the reward that the learner sees. Both keep the env's own as ``"raw_reward"``."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec
from torchrl.envs import FrameSkipTransform

from rlkit_plugins.functional.statistics import scale_reward
from rlkit_plugins.tensor_level import Key, Tensors, as_path, beside, in_next
from rlkit_plugins.transforms.base import KeyedTransform, Keys
from rlkit_plugins.transforms.normalizer import Normalizer, float_dtype
from rlkit_plugins.transforms.specs import spec_like
from rlkit_plugins.transforms.state import EnvRows


def _raw(key: Key) -> Key:
    return beside(key, f"raw_{as_path(key)[-1]}")


class _RewardTransform(KeyedTransform):
    """Saves each reward before changing it, unless an earlier transform already has.

    The saved reward is declared as an observation, so the env keeps a single reward key. At an
    episode's start it is zero.
    """

    def __init__(self, in_keys: Keys, out_keys: Keys) -> None:
        super().__init__(in_keys, out_keys, "reward")
        self._raw_keys = [_raw(key) for key in self.in_keys]
        self._raw_zeros = [torch.zeros(1) for _ in self.in_keys]

    def _forget(self, rows: Tensor | None) -> None:
        """Clear what is kept about the episodes of ``rows``."""

    def _keep_raw(self, data: Tensors | TensorDictBase) -> None:
        for key, raw_key in zip(self.in_keys, self._raw_keys, strict=True):
            reward = data.get(key, None)
            if reward is not None and data.get(raw_key, None) is None:
                # A reward that stays in the data could be changed in place by a later transform.
                data[raw_key] = reward if key in self.out_keys else reward.clone()

    def _start_raw(self, data: Tensors | TensorDictBase, like: Tensor, dims: int) -> None:
        for key, zero in zip(self._raw_keys, self._raw_zeros, strict=True):
            data[key] = like.new_zeros(like.shape[:dims] + zero.shape, dtype=zero.dtype)

    def step_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        self._keep_raw(data)
        super().step_tensors(data, rows)

    def reset_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        self._forget(rows)
        self._start_raw(data, next(iter(data.values())), 1)

    def _write_rows(self, data: Tensors, tensordict: TensorDictBase) -> TensorDictBase:
        self._keep_raw(tensordict)
        return super()._write_rows(data, tensordict)

    def _reset(
        self, tensordict: TensorDictBase | None, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        if self.container is not None:
            _ = self.container.output_spec  # Built on first use; it gives the rewards' shapes.
        self._forget(self._masked_rows(tensordict, "_reset"))
        like = torch.empty(tensordict_reset.batch_size, device=tensordict_reset.device)
        self._start_raw(tensordict_reset, like, like.ndim)
        return tensordict_reset

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._forget(self._masked_rows(tensordict, "_reset"))
        return tensordict_reset

    def forward(self, data: TensorDictBase | Tensor) -> TensorDictBase | Tensor:
        if not isinstance(data, Tensor):
            self._keep_raw(data)
            if any(in_next(key) in data for key in self.in_keys):
                self._keep_raw(data["next"])
        return super().forward(data)

    def transform_output_spec(self, output_spec: Composite) -> Composite:
        self._refuse_later(FrameSkipTransform)
        output_spec = output_spec.clone()
        rewards, observations = (output_spec[f"full_{x}_spec"] for x in ("reward", "observation"))
        for index, spec, _ in self._present(rewards):
            key = self._raw_keys[index]
            if key not in observations.keys(True):
                observations[key] = spec_like(spec)
            raw = observations[key]
            self._raw_zeros[index] = torch.zeros(raw.shape[rewards.ndim :], dtype=raw.dtype)
        self._map_specs(rewards)
        return output_spec


class ScaleReward(_RewardTransform):
    """Multiplies the reward by ``scale``, then clips it to ``±clip`` or ``clip`` = (low, high)."""

    def __init__(
        self,
        scale: float = 1.0,
        clip: float | tuple[float, float] | None = None,
        *,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        super().__init__(in_keys, out_keys)
        self.scale = float(scale)
        self.clip = (-clip, clip) if isinstance(clip, int | float) else clip
        if self.clip is not None and not (len(self.clip) == 2 and self.clip[0] < self.clip[1]):
            raise self._error(f"clip={clip} must be a positive number, or (low, high).")

    def _map(self, index: int, value: Tensor) -> Tensor:
        return scale_reward(value, self.scale, self.clip)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        return spec_like(spec, dtype=float_dtype(spec.dtype), bounds=self.clip)


class NormalizeReward(_RewardTransform, Normalizer):
    """Divides the reward by the running deviation of the discounted return, and clips it.

    Each env's return is R = gamma * R + reward, and starts from zero in every episode.
    """

    def __init__(
        self,
        gamma: float,
        clip: float | None = 10.0,
        eps: float = 1e-8,
        *,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        super().__init__(in_keys, out_keys)
        if not 0 <= gamma <= 1:
            raise self._error(f"gamma={gamma} must be between 0 and 1.")
        self.gamma = gamma
        self._set_up(clip, eps)
        self.returns = nn.ModuleList(EnvRows() for _ in self.in_keys)

    def _forget(self, rows: Tensor | None) -> None:
        for returns in self.returns:
            assert isinstance(returns, EnvRows)
            if returns.values.numel():
                returns.write(rows, torch.zeros_like(returns.read(rows)))

    def reset_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        super().reset_tensors(data, rows)
        if rows is None:
            # Steps may address some rows only, so the whole table has to exist before them.
            for returns, key in zip(self.returns, self._raw_keys, strict=True):
                assert isinstance(returns, EnvRows)
                returns.write(None, data[key].double())

    def _advance(self, index: int, value: Tensor, rows: Tensor | None) -> Tensor:
        returns = self.returns[index]
        assert isinstance(returns, EnvRows)
        current = value.double()
        if rows is not None or returns.values.shape == value.shape:
            current = current.add(returns.read(rows), alpha=self.gamma)
        returns.write(rows, current)
        self._observe(index, current)
        return self._map(index, value)

    def _map(self, index: int, value: Tensor) -> Tensor:
        return self._rescale(value, self._moments(index, value), like=value)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        bounds = None if self.clip is None else (-self.clip, self.clip)
        return spec_like(spec, dtype=float_dtype(spec.dtype), bounds=bounds)
