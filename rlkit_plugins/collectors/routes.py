"""The two ways to roll out: on plain tensors, or through TorchRL's ordinary interface."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from rlkit_plugins.collectors.acting import Actor
from rlkit_plugins.collectors.env_chain import EnvChain, has_tensor_level
from rlkit_plugins.compact import NextAt
from rlkit_plugins.errors import UsageError
from rlkit_plugins.host_arrays import flagged_rows, stack_steps
from rlkit_plugins.keys import END_FLAGS, Key, as_path, in_next
from rlkit_plugins.tensor_level import Tensors, group_shapes, upload, with_rows
from rlkit_plugins.torchrl_private import as_tensordict

Rollout = tuple[TensorDictBase, NextAt]
"""A batch without the compact keys under ``"next"``, and the way to look those up."""


Until = Callable[[list[int]], bool]
"""Is told which envs have just ended an episode, and says whether the rollout is over."""


def _step_numbers(steps: int | None) -> Iterable[int]:
    return itertools.count() if steps is None else range(steps)


def episode_ends(env: EnvBase, outcome: TensorDictBase) -> Tensor:
    """Return flags of ``outcome``'s batch size. With no root ``done``, any group's counts."""
    keys = [key for key in env.done_keys if as_path(key)[-1] == "done"]
    flags = [outcome[key] for key in (["done"] if "done" in keys else keys)]
    return torch.cat([flag.reshape(*outcome.batch_size, -1) for flag in flags], -1).any(-1)


def fits_tensor_route(env: EnvBase, actor: Actor) -> bool:
    """Whether the env has a tensor level and the policy needs no more than that carries."""
    return (
        has_tensor_level(env)
        and set(actor.in_keys) <= {*env.observation_keys, *END_FLAGS}
        and not any(as_path(key)[0] == "next" for key in actor.out_keys)
    )


class TensorRoute:
    """Keeps references to each step's tensors, and copies them once, into the batch."""

    name = "tensor"

    def __init__(
        self, env: EnvBase, actor: Actor, device: torch.device, compact_keys: list[Key]
    ) -> None:
        self._actor, self._device, self._compact_keys = actor, device, compact_keys
        self._env_device, self._batch_size = env.device, env.batch_size
        self._action_keys, self._observation_keys = env.action_keys, env.observation_keys
        self._groups = group_shapes(env)
        self._groups |= {in_next(key): shape for key, shape in self._groups.items()}
        self._data: Tensors = {}
        self._chain = EnvChain(env)

    def reset(self) -> None:
        no = torch.zeros(*self._batch_size, 1, dtype=torch.bool, device=self._env_device)
        self._data = {**self._chain.reset(), **dict.fromkeys(END_FLAGS, no)}

    def rollout(self, steps: int | None, until: Until | None = None) -> Rollout:
        actor, plain = self._actor, self._actor.plain
        data: dict[Key, Any]
        # With numpy on both sides and in between, no step needs a tensor at all.
        if self._chain.on_arrays and actor.on_arrays:
            act, step, reset = (
                actor.act_on_arrays,
                self._chain.step_arrays,
                self._chain.reset_arrays,
            )
            data = {key: value.numpy() for key, value in self._data.items()}
        else:
            act, step, reset = actor.__call__, self._chain.step, self._chain.reset
            data = self._data
        downloads = actor.device != self._env_device and not actor.on_arrays
        acted_steps, outcomes = [], []
        for _ in _step_numbers(steps):
            acted = act(data)
            if downloads:
                actions = {key: acted[key].to(self._env_device) for key in self._action_keys}
                outcome = step({**data, **actions})
            else:
                outcome = step(acted)
            acted_steps.append(acted)
            outcomes.append(outcome)
            # As in TorchRL, a policy finds what it wrote at the step before.
            data = dict(data if plain else acted)
            for key in self._observation_keys:
                data[key] = outcome[key]
            if len(rows := flagged_rows(outcome["done"])):
                for key, first in reset(rows).items():
                    data[key] = with_rows(outcome[key], rows, first)
                if until is not None and until(rows.tolist()):
                    break
        self._data = {key: torch.as_tensor(value) for key, value in data.items()}
        return self._assemble(acted_steps, outcomes)

    def _assemble(self, acted_steps: list[Tensors], outcomes: list[Tensors]) -> Rollout:
        def stack(steps: list[Tensors], key: Key) -> Tensor:
            return upload(stack_steps([step[key] for step in steps], 1), self._device)

        kept = [key for key in outcomes[0] if key not in self._compact_keys]
        columns = {key: stack(acted_steps, key) for key in acted_steps[0] if key not in END_FLAGS}
        columns.update({in_next(key): stack(outcomes, key) for key in kept})
        columns.update({key: torch.zeros_like(columns["next", "done"]) for key in END_FLAGS})
        batch = as_tensordict(
            columns, (*self._batch_size, len(outcomes)), self._device, self._groups
        )

        def next_at(env: Tensor, time: Tensor) -> Tensors:
            ends = list(zip(env.tolist(), time.tolist(), strict=True))
            return {
                key: upload(stack_steps([outcomes[t][key][e] for e, t in ends], 0), self._device)
                for key in self._compact_keys
            }

        return self._actor.finish(batch), next_at


class OrdinaryRoute:
    """Steps any env with ``step_and_maybe_reset``."""

    name = "ordinary"

    def __init__(
        self, env: EnvBase, actor: Actor, device: torch.device, compact_keys: list[Key]
    ) -> None:
        self._env, self._actor, self._device, self._compact_keys = env, actor, device, compact_keys
        self._current = TensorDict()

    def reset(self) -> None:
        self._current = self._env.reset()

    def _act(self, current: TensorDictBase) -> TensorDictBase:
        actor = self._actor
        env_device = self._env.device or torch.device("cpu")
        if actor.plain:
            if missing := [key for key in actor.in_keys if key not in current]:
                given = self._env.observation_keys
                raise UsageError(f"The policy reads {missing[0]!r}, but the env gives {given}.")
            inputs = {key: current[key] for key in actor.in_keys}
            outputs = {k: x for k, x in actor(inputs).items() if x is not inputs.get(k)}
            return current.update({key: x.to(env_device) for key, x in outputs.items()})
        if actor.device == env_device:
            return current.update(actor.policy(current))
        return current.update(actor.policy(current.to(actor.device)).to(env_device))

    def rollout(self, steps: int | None, until: Until | None = None) -> Rollout:
        transitions = []
        for _ in _step_numbers(steps):
            transition, self._current = self._env.step_and_maybe_reset(self._act(self._current))
            transitions.append(transition)
            if until is not None:
                ends = episode_ends(self._env, transition["next"])
                if until(flagged_rows(ends.reshape(-1, 1)).tolist()):
                    break
        batch = TensorDict.maybe_dense_stack(transitions, self._env.ndim).to(self._device)
        if self._actor.plain:
            batch = self._actor.finish(batch)
        dropped = {key: batch.pop(in_next(key)) for key in self._compact_keys}
        return (
            batch,
            lambda env, time: {key: value[env, time] for key, value in dropped.items()},
        )
