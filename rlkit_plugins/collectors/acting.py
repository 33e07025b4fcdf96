"""Runs a policy step by step, at the least cost that its modules allow."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import nn
from torchrl.envs import EnvBase, ExplorationType

from rlkit_plugins import torchrl_private
from rlkit_plugins.capture import capture
from rlkit_plugins.keys import Key
from rlkit_plugins.lowering import (
    ActionHead,
    Stage,
    flatten_modules,
    is_layer,
    is_plain,
    lower,
    lower_head,
    lower_to_arrays,
)
from rlkit_plugins.tensor_level import Tensors, upload


class _Sampler:
    """The stage that draws an action. Its log-probability waits for the end of the rollout."""

    def __init__(self, head: ActionHead, explore: bool, steps: int) -> None:
        self.head, self._explore, self._steps = head, explore, steps
        self.noise: dict[torch.Size, list[Any]] = {}

    def __call__(self, data: Tensors, batch_size: torch.Size) -> None:
        head = self.head
        parameters = [data[key] for key in head.parameter_keys]
        if not self._explore:
            data[head.action_key] = head.family.mode(*parameters)
            return
        if not self.noise.get(batch_size):
            like = torch.as_tensor(parameters[0])
            # A CUDA graph must draw inside itself, or every replay would reuse one sample.
            steps = 1 if like.is_cuda else self._steps
            noise = head.family.noise(like.new_empty(steps, *like.shape))
            self.noise[batch_size] = list(noise if like is parameters[0] else noise.numpy())
        data[head.action_key] = head.family.sample(self.noise[batch_size].pop(), *parameters)


class Actor:
    """A policy, lowered for one env.

    Attributes:
        batch_size: that of the next call. It starts as the env's, and may be set to fewer rows.
        plain: no stage needs a TensorDict, so the policy reads exactly ``in_keys``.
        device: where the policy's parameters are.
        on_arrays: the policy runs in numpy on the host, so it takes arrays as well as tensors.
    """

    def __init__(
        self,
        policy: Any,
        env: EnvBase,
        exploration: ExplorationType,
        steps: int,
        cuda_graph: bool,
    ) -> None:
        self.policy, self.batch_size = policy, env.batch_size
        self._most_rows = env.batch_size
        env_device = env.device or torch.device("cpu")
        tensors = [*policy.parameters(), *policy.buffers()] if isinstance(policy, nn.Module) else []
        self.device: torch.device = tensors[0].device if tensors else env_device
        self._uploads = self.device != env_device
        self.in_keys: list[Key] = list(getattr(policy, "in_keys", ()))
        self.out_keys: list[Key] = [k for k in getattr(policy, "out_keys", ()) if k != "_"]

        self._modules = modules = flatten_modules(policy)
        self._heads: list[ActionHead] = []
        self._stages: list[Stage] = []
        self.plain = True
        for index, module in enumerate(modules):
            head = lower_head(module)
            if head is not None and _is_left_alone(head, modules[index + 1 :]):
                self._heads.append(head)
                self._stages.append(_Sampler(head, exploration == ExplorationType.RANDOM, steps))
            else:
                self._stages.append(lower(module))
                self.plain &= is_plain(module)

        # A transform used as a layer must not replace the observation that gets stored.
        self._restored = [
            k for m in modules if is_layer(m) for k in m.out_keys if k in self.in_keys
        ]
        self._hidden: set[Key] = set()
        if len(modules) > 1 and torchrl_private.hides_outputs(policy):
            written = {key for module in modules for key in module.out_keys}
            self._hidden = written - {*self.out_keys, *self.in_keys}
        needed = {key for head in self._heads for key in head.parameter_keys}
        self._dropped = self._hidden - needed
        graph = cuda_graph and self.plain and self.device.type == "cuda"
        self._run = capture(self._run_stages, cuda_graph=graph)

        specs = [env.observation_spec.get(key, None) for key in self.in_keys]
        vectors = all(s is not None and s.dtype == torch.float32 and s.ndim > 1 for s in specs)
        self._may_use_arrays = vectors and env_device.type == "cpu" and env.ndim == 1
        self.begin()

    def begin(self) -> None:
        """Look at the layers again: their weights may have been replaced, or hooks added."""
        self._array_stages: list[Any] = [None]
        if self._may_use_arrays:
            self._array_stages = [
                (stage if stage.head.family.works_on_arrays else None)
                if isinstance(stage, _Sampler)
                else lower_to_arrays(module, self._most_rows[0])
                for module, stage in zip(self._modules, self._stages, strict=True)
            ]
        self.on_arrays = None not in self._array_stages
        for stage in self._stages:
            if isinstance(stage, _Sampler):
                stage.noise.clear()

    def act_on_arrays(self, data: Tensors) -> Tensors:
        """Return ``data``, which holds numpy arrays, and the policy's outputs."""
        acted = dict(data)
        for stage in self._array_stages:
            stage(acted, self.batch_size)
        for key in self._dropped:
            acted.pop(key, None)
        return acted

    def _run_stages(self, inputs: Tensors) -> Tensors:
        """Return what the policy adds to ``inputs``."""
        data = dict(inputs)
        for stage in self._stages:
            stage(data, self.batch_size)
        return {
            key: value
            for key, value in data.items()
            if inputs.get(key) is not value
            and key not in self._dropped
            and key not in self._restored
        }

    def __call__(self, data: Tensors) -> Tensors:
        """Return ``data`` and the policy's outputs. What the policy read is on its device."""
        inputs = {key: data[key] for key in self.in_keys} if self.plain else data
        if self.on_arrays:
            arrays: dict[Key, Any] = {key: value.numpy() for key, value in inputs.items()}
            acted = self.act_on_arrays(arrays).items()
            return data | {k: torch.from_numpy(x) for k, x in acted if x is not arrays.get(k)}
        if self._uploads:
            inputs = {key: upload(value, self.device) for key, value in inputs.items()}
        return {**data, **inputs, **self._run(inputs)}

    def finish(self, batch: TensorDictBase) -> TensorDictBase:
        """Add the log-probabilities to a stacked rollout, and drop what only they needed."""
        for head in self._heads:
            if head.log_prob_key is not None:
                parameters = [batch[key] for key in head.parameter_keys]
                log_prob, _ = head.family.log_prob_and_entropy(batch[head.action_key], *parameters)
                batch.set(head.log_prob_key, log_prob)
        return batch.exclude(*self._hidden, inplace=True) if self._hidden else batch


def _is_left_alone(head: ActionHead, later: Sequence[Any]) -> bool:
    """Whether no later module needs the log-probability, or changes what it is made from."""
    used = {head.action_key, *head.parameter_keys}
    return all(
        is_plain(module)
        and head.log_prob_key not in module.in_keys
        and used.isdisjoint(module.out_keys)
        for module in later
    )
