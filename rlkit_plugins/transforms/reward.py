"""Transforms of the reward that the learner sees. Both keep the env's own as ``"raw_reward"``."""

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec
from torchrl.envs import FrameSkipTransform

from rlkit_plugins import torchrl_private
from rlkit_plugins.functional.returns import discounted_sums
from rlkit_plugins.functional.statistics import Numbers, scale_reward
from rlkit_plugins.host_arrays import runs_on_arrays
from rlkit_plugins.keys import TRAJECTORY_IDS, Key, as_path, beside, in_next
from rlkit_plugins.tensor_level import Tensors
from rlkit_plugins.transforms.base import KeyedTransform, Keys, where_masked
from rlkit_plugins.transforms.normalizer import Normalizer
from rlkit_plugins.transforms.specs import spec_like
from rlkit_plugins.transforms.state import EnvRows, float_dtype
from rlkit_plugins.transforms.stored import done_flags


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

    def _forget(self, mask: Tensor | None, rows: Tensor | None = None) -> None:
        """Clear the episode state of ``rows``, or of the envs or agents in ``mask``."""

    def _keep_raw(self, data: Tensors | TensorDictBase) -> None:
        for key, raw_key in zip(self.in_keys, self._raw_keys, strict=True):
            reward = data.get(key, None)
            if reward is not None and data.get(raw_key, None) is None:
                # A reward that stays in the data could be changed in place by a later transform.
                raw = reward if key in self.out_keys else reward + 0
                if isinstance(data, dict):
                    data[raw_key] = raw
                else:
                    torchrl_private.set_fitting(data, raw_key, raw)

    def _start_raw(self, data: Tensors | TensorDictBase, like: Tensor, dims: int) -> None:
        for key, zero in zip(self._raw_keys, self._raw_zeros, strict=True):
            data[key] = like.new_zeros(like.shape[:dims] + zero.shape, dtype=zero.dtype)

    def step_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        self._keep_raw(data)
        super().step_tensors(data, rows)

    def reset_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        self._forget(None, rows)
        self._start_raw(data, next(iter(data.values())), 1)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        self._keep_raw(next_tensordict)
        return super()._call(next_tensordict)

    def _write_rows(self, data: Tensors, tensordict: TensorDictBase) -> TensorDictBase:
        self._keep_raw(tensordict)
        return super()._write_rows(data, tensordict)

    def _reset(
        self, tensordict: TensorDictBase | None, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        if self.container is not None:
            _ = self.container.output_spec  # Built on first use; it gives the rewards' shapes.
        self._forget(self._mask(tensordict, "_reset"))
        like = torch.empty(tensordict_reset.batch_size, device=tensordict_reset.device)
        self._start_raw(tensordict_reset, like, like.ndim)
        return tensordict_reset

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._forget(self._mask(tensordict, "_reset"))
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

    steps_on_arrays = True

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

    Each env's return is R = gamma * R + reward, and starts from zero in every episode. Stored
    steps must be in order of time, and a flat batch of several envs needs trajectory ids.
    """

    centres = False
    steps_on_arrays = True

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
        self._returns = [EnvRows() for _ in self.in_keys]
        self.returns = nn.ModuleList(self._returns)
        self._open_returns: list[dict[int, Tensor]] = [{} for _ in self.in_keys]

    def _forget(self, mask: Tensor | None, rows: Tensor | None = None) -> None:
        for returns in self._returns:
            if returns.values.numel():
                kept = returns.read(rows)
                zeros = torch.zeros_like(kept)
                returns.write(rows, zeros if mask is None else where_masked(mask, zeros, kept))

    def reset_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        super().reset_tensors(data, rows)
        if rows is None:
            # Steps may address some rows only, so the whole table has to exist before them.
            for returns, key in zip(self._returns, self._raw_keys, strict=True):
                returns.write(None, data[key].double())

    def _advance(self, index: int, value: Tensor, rows: Numbers) -> Tensor:
        returns = self._returns[index]
        if rows is None and returns.values.shape != value.shape:
            returns.write(None, torch.zeros_like(torch.as_tensor(value), dtype=torch.float64))
        table: Numbers = returns.values
        plain: Numbers = value
        if isinstance(value, Tensor) and not runs_on_arrays(value):
            plain = value.detach()
        else:
            table, plain = table.numpy(), np.asarray(value)
            rows = rows if rows is None else np.asarray(rows)
        chosen = slice(None) if rows is None else rows
        table[chosen] = current = plain + self.gamma * table[chosen]
        return self._count_and_map(index, value, current)

    def _samples(self, index: int, steps: TensorDictBase) -> Tensor:
        """Return the discounted returns, which go on from those of the previous batch."""
        key = self.in_keys[index]
        rewards = steps[in_next(key) if in_next(key) in steps else key].to(torch.float64, copy=True)
        done = expand_as_right(done_flags(steps, key).to(rewards.device), rewards)
        ids = steps.get(TRAJECTORY_IDS, torch.zeros(len(steps), dtype=torch.int64))
        ids, order = ids.to(rewards.device).sort(stable=True)
        rewards, discount = rewards[order], (~done[order]).double() * self.gamma
        names, lengths = ids.unique_consecutive(return_counts=True)
        last = lengths.cumsum(0) - 1
        carried = self._open_returns[index]
        for name, start in zip(names.tolist(), (last + 1 - lengths).tolist(), strict=True):
            rewards[start] += carried.pop(name, 0)
        within = discount.index_fill(0, last, 0).roll(1, 0)
        returns = discounted_sums(rewards.flip(0)[None], within.flip(0)[None])[0].flip(0)
        for name, rest in zip(names.tolist(), returns[last] * discount[last], strict=True):
            if rest.any():
                carried[name] = rest
        return returns
