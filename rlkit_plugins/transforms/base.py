"""The shell that makes a per-key tensor function a TorchRL ``Transform``."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from tensordict.nn import probabilistic
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl.data import Composite, TensorSpec
from torchrl.envs import FrameSkipTransform, NoopResetEnv, Transform

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key, as_path, in_next
from rlkit_plugins.tensor_level import Tensors, with_rows

type Keys = Sequence[Key] | Key | None


def where_masked(mask: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """Take ``chosen`` where ``mask``, which has the leading dims, holds."""
    return torch.where(expand_as_right(mask.to(others.device), others), chosen, others)


class KeyedTransform(Transform):
    """Maps each of ``in_keys`` to the matching entry of ``out_keys``.

    A stateless subclass writes ``_map`` and ``_map_spec``. One with state also writes ``_advance``
    and ``_restart``, which always see one leading dim of envs, whatever the env's batch shape.
    """

    stateful = False

    def __init__(self, in_keys: Keys, out_keys: Keys, default_key: str) -> None:
        in_keys = default_key if in_keys is None else in_keys
        super().__init__(in_keys=in_keys, out_keys=in_keys if out_keys is None else out_keys)
        if not self.in_keys or len(self.in_keys) != len(self.out_keys):
            raise self._error(f"in_keys={self.in_keys} and out_keys={self.out_keys} must pair up.")
        self._latest: Tensors = {}

    def _map(self, index: int, value: Tensor) -> Tensor:
        """Transform the value of key number ``index``, of any batch shape, changing no state."""
        raise NotImplementedError

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        raise NotImplementedError

    def _advance(self, index: int, value: Tensor, rows: Tensor | None) -> Tensor:
        """Transform what a real step produced."""
        return self._map(index, value)

    def _restart(self, index: int, value: Tensor, rows: Tensor | None) -> Tensor:
        """Transform the first value of an episode."""
        return self._advance(index, value, rows)

    def _restart_agents(self, index: int, value: Tensor, mask: Tensor) -> Tensor:
        """Restart the agents in ``mask``, while others of their envs go on. Only theirs is used."""
        return self._map(index, value)

    def _error(self, message: str) -> UsageError:
        return UsageError(f"{type(self).__name__}: {message}")

    def _present(self, data: Any) -> list[tuple[int, Tensor, Key]]:
        """Return the index, value and output key of each input in ``data``."""
        found = []
        for index, key in enumerate(self.in_keys):
            value = data.get(key, None)
            if value is not None:
                found.append((index, value, self.out_keys[index]))
            elif not self.missing_tolerance:
                raise self._missing(key, data)
        return found

    def _missing(self, key: Key, data: Any) -> UsageError:
        return self._error(f"there is no {key!r} among {list(data.keys())}. Set in_keys.")

    # The tensor level

    def step_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        for index, value, key in self._present(data):
            data[key] = self._advance(index, value, rows)

    def reset_tensors(self, data: Tensors, rows: Tensor | None = None) -> None:
        for index, value, key in self._present(data):
            data[key] = self._restart(index, value, rows)

    def forward_tensors(self, data: Tensors) -> Tensors:
        return {key: self._map(index, value) for index, value, key in self._present(data)}

    # In an env

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        # With a "_step" mask, the envs that it leaves out have not produced anything new.
        mask = self._mask(tensordict, "_step") if self.stateful else None
        if mask is None:
            return self._call(next_tensordict)
        rows = mask.reshape(len(mask), -1).any(1).nonzero().squeeze(1)
        return self._run(self.step_tensors, next_tensordict, rows)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        if self.stateful and next_tensordict.ndim != 1:
            return self._run(self.step_tensors, next_tensordict, None)
        for index, value, key in self._present(next_tensordict):
            result = self._advance(index, value, None)
            torchrl_private.set_fitting(next_tensordict, key, result)
            if self.stateful:
                self._latest[key] = result
        return next_tensordict

    def _reset(
        self, tensordict: TensorDictBase | None, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        mask = self._mask(tensordict, "_reset") if self.stateful else None
        if mask is None or not self._latest:
            return self._run(self.reset_tensors, tensordict_reset, None)
        agents = mask.reshape(len(mask), -1)
        whole = agents.all(1)
        if agents.shape[1] > 1 and (some := mask & ~expand_as_right(whole, mask)).any():
            for index, value, key in self._present(self._read_rows(tensordict_reset)):
                restarted = self._restart_agents(index, value, some)
                self._latest[key] = where_masked(some, restarted, self._latest[key])
        return self._run(self.reset_tensors, tensordict_reset, whole.nonzero().squeeze(1))

    def _run(
        self,
        call: Callable[[Tensors, Tensor | None], None],
        tensordict: TensorDictBase,
        rows: Tensor | None,
    ) -> TensorDictBase:
        """Apply a tensor-level call to ``rows`` of a TensorDict that holds every env."""
        data = self._read_rows(tensordict)
        if rows is None or not self._latest:
            call(data, None)
        else:
            fresh = {key: value[rows] for key, value in data.items()}
            if len(rows):
                call(fresh, rows)
            # Later transforms see every env, so the others keep their current values.
            data = {
                key: with_rows(full.to(rows.device), rows, fresh[key]) if len(rows) else full
                for key, full in self._latest.items()
                if key in self.out_keys
            }
        return self._write_rows(data, tensordict)

    def _read_rows(self, tensordict: TensorDictBase) -> Tensors:
        dims, count = tensordict.ndim, tensordict.batch_size.numel()
        return {
            self.in_keys[index]: value.reshape(count, *value.shape[dims:]) if dims != 1 else value
            for index, value, _ in self._present(tensordict)
        }

    def _write_rows(self, data: Tensors, tensordict: TensorDictBase) -> TensorDictBase:
        if self.stateful:
            self._latest = data
        batch_size = tensordict.batch_size
        for key in self.out_keys:
            if key in data:
                value = data[key]
                if len(batch_size) != 1:
                    value = value.reshape(batch_size + value.shape[1:])
                tensordict.set(key, value)
        return tensordict

    def _mask(self, request: TensorDictBase | None, name: str) -> Tensor | None:
        """Return the mask ``name`` as ``[envs]`` or ``[envs, agents]``, or None if it holds all."""
        if request is None:
            return None
        path = as_path(self.in_keys[0])
        for depth in range(len(path)):
            mask = request.get((*path[:depth], name), None)
            if mask is not None:
                mask = mask.reshape(request.batch_size.numel(), *mask.shape[request.ndim :])
                return None if mask.all() else mask.squeeze(-1) if mask.ndim > 1 else mask
        return None

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        return self._map_specs(observation_spec)

    def _map_specs(self, specs: Composite) -> Composite:
        if self.stateful:
            self._refuse_later(FrameSkipTransform, NoopResetEnv)
        for index, spec, key in self._present(specs):
            specs[key] = self._map_spec(index, spec, specs.ndim)
        return specs

    def _refuse_later(self, *kinds: type) -> None:
        """These transforms step copies of the ones before them, and keep only the last result."""
        chain = torchrl_private.chain_around(self)
        for later in chain[chain.index(self) + 1 :]:
            if isinstance(later, kinds):
                raise self._error(f"it must come after {type(later).__name__}, not before it.")

    # In a replay buffer or a network

    def forward(self, data: TensorDictBase | Tensor) -> TensorDictBase | Tensor:
        """Transform a tensor, or each key of a TensorDict and its twin under ``"next"``."""
        if isinstance(data, Tensor):
            if len(self.in_keys) != 1:
                raise self._error("it has several in_keys, so it needs a TensorDict.")
            return self._map(0, data)
        self._check_use(data)
        results = {}
        for index, (in_key, out_key) in enumerate(zip(self.in_keys, self.out_keys, strict=True)):
            now, after = data.get(in_key, None), data.get(in_next(in_key), None)
            if now is None and after is None and not self.missing_tolerance:
                raise self._missing(in_key, data)
            if now is not None:
                results[out_key] = self._map(index, now)
            if after is not None and in_next(in_key) not in self.in_keys:
                results[in_next(out_key)] = self._map(index, after)
        return data.update(results)

    def _check_use(self, data: TensorDictBase) -> None:
        """Raise if transforming a TensorDict here would give a wrong result."""
        # Collectors and losses set an interaction type while they run a network. Had the result
        # replaced the observation, the batch would store it and the loss transform it again.
        if (
            not torch.compiler.is_compiling()
            and probabilistic.interaction_type() is not None
            # A replay buffer holds it in a Compose too, but its samples have a next step.
            and (torchrl_private.container_of(self) is None or "next" not in data)
            and not torchrl_private.in_env(self)
            and any(key in self.in_keys for key in self.out_keys)
        ):
            raise self._error(
                f"as a layer of a policy it would overwrite the stored {self.in_keys[0]!r}. "
                "Give it other out_keys, or put it in the network's nn.Sequential."
            )

    def clone(self) -> Self:
        # TorchRL's clone shares tensors, so that two envs would write to one state.
        return copy.deepcopy(super().clone())
