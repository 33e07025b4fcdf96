"""Transforms for simulators that do not step together."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import Categorical, Composite, NonTensor, TensorSpec, Unbounded
from torchrl.envs import (
    CatFrames,
    Compose,
    EnvBase,
    TimeMaxPool,
    TrajCounter,
    Transform,
    TransformedEnv,
)

from rlkit_plugins import torchrl_private
from rlkit_plugins.collectors.env_chain import ForeignTransform, is_ours, step_on_arrays
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_FLAGS, Key
from rlkit_plugins.spaces import Arrays
from rlkit_plugins.tensor_level import Tensors


class RemoteEnv(EnvBase):
    """Has the specs of simulators that run elsewhere, for transforms and policies to read."""

    def __init__(
        self, rows: int, observations: Mapping[Key, TensorSpec], action: TensorSpec
    ) -> None:
        super().__init__(batch_size=(rows,), device="cpu")
        flags = {key: Categorical(2, (1,), dtype=torch.bool) for key in END_FLAGS}
        self.full_observation_spec = Composite(dict(observations)).expand(rows)
        self.full_action_spec = Composite(action=action).expand(rows)
        self.full_reward_spec = Composite(reward=Unbounded((1,))).expand(rows)
        self.full_done_spec = Composite(flags).expand(rows)

    def _step(self, tensordict: TensorDictBase | None = None, **_: object) -> TensorDictBase:
        raise UsageError(
            "StragglerCollector's simulators run in its workers, so neither its env attribute nor "
            "a transform can step or reset them."
        )

    _reset = _step

    def _set_seed(self, seed: int | None) -> None:
        pass


class RowChain:
    """Applies ``transform`` to whichever workers have stepped.

    Ours address rows, so all workers share them. Any other expects to see all of its envs at each
    step, so every worker has a copy of it.

    Attributes:
        env: has the specs of all the simulators, after the transforms.
        shared: those of the transforms that are ours. The others learn nothing.
    """

    def __init__(
        self, transform: Transform | None, base: Callable[[int], RemoteEnv], workers: int, envs: int
    ) -> None:
        self._transforms = (
            [] if transform is None else torchrl_private.flatten_transforms(transform)
        )
        self._envs, self._on_arrays = envs, step_on_arrays(self._transforms)
        self.shared = nn.ModuleList(filter(is_ours, self._transforms))
        self.env = self._copy_onto(base(workers * envs))
        self._copies: dict[int, list[ForeignTransform]] = {}
        self._worker_envs: list[TransformedEnv] = []
        if foreign := [i for i, part in enumerate(self._transforms) if not is_ours(part)]:
            self._check([self._transforms[i] for i in foreign])
            self._worker_envs = [self._copy_onto(base(envs)) for _ in range(workers)]
            self._copies = {
                i: [ForeignTransform(env.transform[i], env) for env in self._worker_envs]
                for i in foreign
            }

    def _copy_onto(self, base: RemoteEnv) -> TransformedEnv:
        env = TransformedEnv(base, Compose(*map(_unshared, self._transforms)))
        _ = env.specs  # Many transforms set themselves up from the specs.
        return env

    def _check(self, foreign: Sequence[Transform]) -> None:
        env = self.env
        if (
            any(map(torchrl_private.acts_outside_steps, foreign))
            or env.batch_size != env.base_env.batch_size
            or set(env.done_keys) != set(END_FLAGS)
            or not set(env.state_keys) <= set(env.observation_keys)
            or any(isinstance(s, NonTensor) for s in env.observation_spec.values(True, True))
        ):
            raise UsageError(
                f"One of {[type(part).__name__ for part in foreign]} needs a whole TorchRL env, "
                "which StragglerCollector does not have. Use a gymnasium wrapper instead."
            )
        for part in foreign:
            if vars(part).get("frozen") is False:
                raise _learns(part)
            if isinstance(part, TrajCounter):
                raise UsageError(
                    "Under StragglerCollector each worker's TrajCounter would count alone. "
                    'Batches have ("collector", "traj_ids") instead.'
                )

    def check_copies(self) -> None:
        """Raise if a worker's copy has learned something that the others and the original lack."""
        for index in self._copies:
            twin = self._worker_envs[0].transform[index].state_dict(keep_vars=True)
            for name, value in self._transforms[index].state_dict(keep_vars=True).items():
                known = isinstance(value, Tensor) and not _per_episode(
                    self._transforms[index], value
                )
                if known and not torch.equal(value, twin[name]):
                    raise _learns(self._transforms[index])

    def _split(self, data: Tensors) -> list[Tensors]:
        columns = zip(*(value.split(self._envs) for value in data.values()), strict=True)
        return [dict(zip(data, values, strict=True)) for values in columns]

    def invert(self, workers: Sequence[int], acted: Arrays) -> np.ndarray:
        """Return the action as the simulators take it."""
        if not self._copies:
            return acted["action"]
        parts = self._split(_tensors(acted))
        for copies in reversed(self._copies.values()):
            parts = [copies[w].invert(part) for w, part in zip(workers, parts, strict=True)]
        return torch.cat([part["action"] for part in parts]).numpy()

    def step(
        self,
        workers: Sequence[int],
        rows: np.ndarray,
        outcome: Arrays,
        acted: Callable[[int], Arrays],
    ) -> Arrays:
        """Transform what all the envs of ``workers`` produced. ``acted`` gives each one's input."""
        if self._on_arrays:
            for transform in self._transforms:
                transform.step_tensors(outcome, rows)
            return outcome
        data, index = _tensors(outcome), torch.from_numpy(rows)
        for place, transform in enumerate(self._transforms):
            if (copies := self._copies.get(place)) is None:
                transform.step_tensors(data, index)
            else:
                pairs = zip(workers, self._split(data), strict=True)
                data = _join([copies[w].step(_tensors(acted(w)), part) for w, part in pairs])
        return _arrays(data)

    def reset(self, first: Arrays, rows: np.ndarray | None) -> Arrays:
        """Transform the first observations of ``rows``, which belong to one worker, or of all."""
        data, index = _tensors(first), None if rows is None else torch.from_numpy(rows)
        for place, transform in enumerate(self._transforms):
            if (copies := self._copies.get(place)) is None:
                transform.reset_tensors(data, index)
            elif index is None:
                pairs = zip(copies, self._split(data), strict=True)
                data = _join([twin.reset(part, None) for twin, part in pairs])
            else:
                own = None if len(index) == self._envs else index % self._envs
                data = copies[int(index[0]) // self._envs].reset(data, own)
        return _arrays(data)


def _per_episode(transform: Transform, state: Any) -> bool:
    return nn.parameter.is_lazy(state) or isinstance(transform, CatFrames | TimeMaxPool)


def _unshared(transform: Transform) -> Transform:
    # TorchRL's clone shares tensors with the original, and deepcopy fails on lazy buffers.
    stale = [x for x in transform.buffers() if _per_episode(transform, x)]
    fresh = {id(x): nn.UninitializedBuffer().to(x.device, x.dtype) for x in stale}
    return copy.deepcopy(transform.clone(), fresh)


def _learns(transform: Transform) -> UsageError:
    return UsageError(
        f"{type(transform).__name__} learns from the steps that it sees, and under "
        "StragglerCollector each worker has a copy of its own. Use NormalizeObservation or "
        "NormalizeReward, which all workers share."
    )


def _tensors(arrays: Arrays) -> Tensors:
    return {key: torch.from_numpy(value) for key, value in arrays.items()}


def _arrays(tensors: Tensors) -> dict[Key, Any]:
    return {key: value.numpy() for key, value in tensors.items()}


def _join(parts: Sequence[Tensors]) -> Tensors:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
