"""An env and its transforms, stepped at the tensor level."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import NonTensor
from torchrl.envs import EnvBase, Transform, TransformedEnv

from rlkit_plugins import torchrl_private
from rlkit_plugins.keys import END_FLAGS, Key
from rlkit_plugins.tensor_level import (
    TensorEnv,
    Tensors,
    TensorTransform,
    group_shapes,
    leaves,
    offers,
    with_rows,
)
from rlkit_plugins.torchrl_private import as_tensordict


def _unwrap(env: EnvBase) -> tuple[EnvBase, list[Transform]]:
    transforms: list[Transform] = []
    while type(env) is TransformedEnv:
        transforms = torchrl_private.flatten_transforms(env.transform) + transforms
        env = env.base_env
    return env, transforms


def is_ours(part: object) -> bool:
    return offers(part, "step_tensors", instead_of=["_step", "_reset", "_call", "step", "reset"])


def has_tensor_level(env: EnvBase) -> bool:
    """Whether ``EnvChain`` does all that ``env.step_and_maybe_reset`` would."""
    base, transforms = _unwrap(env)
    return (
        is_ours(base)
        and (env.batch_size, env.device) == (base.batch_size, base.device)
        and set(env.done_keys) == set(END_FLAGS)
        and set(env.state_keys) <= set(env.observation_keys)
        and not any(map(torchrl_private.acts_outside_steps, transforms))
        and not any(isinstance(s, NonTensor) for s in env.observation_spec.values(True, True))
    )


def step_on_arrays(transforms: Sequence[Transform]) -> bool:
    """Whether all of them can be stepped on numpy arrays."""
    return all(
        vars(type(part)).get("steps_on_arrays") and all(state.is_cpu for state in part.buffers())
        for part in transforms
    )


class ForeignTransform:
    """Gives a transform that has no tensor level the TensorDicts that it expects."""

    def __init__(self, transform: Transform, env: EnvBase) -> None:
        self._transform, self._batch_size, self._device = transform, env.batch_size, env.device
        self._groups = group_shapes(env)
        self._latest: Tensors = {}

    def _wrap(self, data: Tensors) -> TensorDict:
        return as_tensordict(data, self._batch_size, self._device, self._groups)

    def invert(self, data: Tensors) -> Tensors:
        return leaves(self._transform.inv(self._wrap(data)))

    def step(self, current: Tensors, outcome: Tensors) -> Tensors:
        self._latest = outcome
        wrapped = self._wrap(current), self._wrap(outcome)
        return leaves(torchrl_private.step_transform(self._transform, *wrapped))

    def reset(self, first: Tensors, rows: Tensor | None) -> Tensors:
        mask = torch.zeros(*self._batch_size, 1, dtype=torch.bool, device=self._device)
        flags: Tensors = {key: mask.clone() for key in END_FLAGS}
        request: Tensors = {}
        if rows is not None:
            # It sees every env, as it would in TorchRL, with the current values of the others.
            request["_reset"] = mask.index_fill(0, rows, True)
            first = {key: with_rows(self._latest[key], rows, x) for key, x in first.items()}
        wrapped = self._wrap(request), self._wrap({**first, **flags})
        result = leaves(torchrl_private.reset_transform(self._transform, *wrapped))
        return {k: x if rows is None else x[rows] for k, x in result.items() if k not in END_FLAGS}


class EnvChain:
    """Calls our env and transforms directly, and wraps the data for each foreign transform.

    Attributes:
        on_arrays: ``reset_arrays`` and ``step_arrays`` do the same in numpy.
    """

    def __init__(self, env: EnvBase) -> None:
        base, transforms = _unwrap(env)
        self._base: TensorEnv = base
        self._transforms: list[TensorTransform | ForeignTransform] = [
            t if is_ours(t) else ForeignTransform(t, env) for t in transforms
        ]
        self._foreign = [t for t in self._transforms if isinstance(t, ForeignTransform)]
        self._host: Any = base
        self.on_arrays = offers(
            base, "step_arrays", instead_of=["step_tensors", "reset_tensors"]
        ) and step_on_arrays(transforms)

    def reset_arrays(self, rows: Any) -> dict[Key, Any]:
        if not self._transforms:
            return self._host.reset_arrays(rows)
        return {key: value.numpy() for key, value in self.reset(torch.from_numpy(rows)).items()}

    def step_arrays(self, current: dict[Key, Any]) -> dict[Key, Any]:
        outcome = self._host.step_arrays(current)
        for transform in self._transforms:
            transform.step_tensors(outcome)  # type: ignore[union-attr]
        return outcome

    def reset(self, rows: Tensor | None = None) -> Tensors:
        """Return the first observations of ``rows``."""
        data = self._base.reset_tensors(rows)
        for transform in self._transforms:
            if isinstance(transform, ForeignTransform):
                data = transform.reset(data, rows)
            else:
                transform.reset_tensors(data, rows)
        return data

    def step(self, current: Tensors) -> Tensors:
        """Return what TorchRL would put under ``"next"``."""
        for foreign in reversed(self._foreign):
            current = foreign.invert(current)
        outcome = self._base.step_tensors(current)
        for transform in self._transforms:
            if isinstance(transform, ForeignTransform):
                outcome = transform.step(current, outcome)
            else:
                transform.step_tensors(outcome)
        return outcome
