"""A run's whole way from observation to action, as one module with no state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.envs import Transform, TransformedEnv

from rlkit_plugins import torchrl_private
from rlkit_plugins.envs import AtariEnv, GymVectorEnv
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key, as_path
from rlkit_plugins.lowering import flatten_modules, is_layer, lower, lower_head
from rlkit_plugins.spaces import ObservationCodec, start_of
from rlkit_plugins.tensor_level import Tensors, leaves
from rlkit_plugins.training.inputs import key_name
from rlkit_plugins.transforms import FrameStack


class Standalone(nn.Module):
    """Takes the simulator's observations, in the order of ``inputs``, and returns named outputs.

    Attributes:
        inputs: the keys of the simulator's observations that the policy depends on.
        windows: the ``FrameStack`` of each input that has one. Such an input holds the latest
            frames on dim 1, oldest first, so that no state is needed.
        starts: the first value of each discrete input that does not count from 0.
    """

    def __init__(self, env: TransformedEnv, policy: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(flatten_modules(policy))
        self.actions: list[Key] = list(env.action_keys)
        self.windows: dict[Key, FrameStack] = {}
        needed, feeding = dict.fromkeys(policy.in_keys), []
        for transform in reversed(torchrl_private.flatten_transforms(env.transform)):
            if transform.in_keys_inv:
                raise cannot_export(f"{type(transform).__name__} changes the actions")
            if written := [key for key in transform.out_keys or () if key in needed]:
                feeding.append(transform)
                self._trace_back(transform, written, needed)
        self.transforms = nn.ModuleList(reversed(feeding))
        if made := [key for key in needed if key not in env.base_env.observation_keys]:
            raise cannot_export(f"the policy reads {made[0]!r}, which a transform keeps track of")
        self.inputs = [key for key in env.base_env.observation_keys if key in needed]
        base, self.starts, self._action_space = env.base_env, {}, None
        if isinstance(base, GymVectorEnv):
            self._action_space = base.vector_env.single_action_space
            spaces = ObservationCodec(base.vector_env.single_observation_space).spaces
            self.starts = {key: start_of(space) for key, space in spaces.items()}
        self._offered = base.offered if isinstance(base, AtariEnv) else None

    def _trace_back(self, transform: Transform, written: Sequence[Key], needed: dict) -> None:
        stack = next((self.windows.pop(key) for key in written if key in self.windows), None)
        if isinstance(transform, FrameStack):
            if stack is not None:
                raise cannot_export("it stacks stacks of frames")
            stack = transform
        for key in written:
            del needed[key]
        if not transform.in_keys:
            raise cannot_export(f"{type(transform).__name__} makes an input of the policy")
        needed.update(dict.fromkeys(transform.in_keys))
        self.windows.update(dict.fromkeys(transform.in_keys, stack) if stack else {})

    def forward(self, *observations: Tensor) -> dict[str, Tensor]:
        data: Tensors = dict(zip(self.inputs, observations, strict=True))
        for key in self.inputs:
            if (start := self.starts.get(key)) is not None:
                data[key] = data[key] - torch.tensor(start)
        transform: Any
        for transform in self.transforms:
            if isinstance(transform, FrameStack):
                for key, out_key in zip(transform.in_keys, transform.out_keys, strict=True):
                    data[out_key] = torch.cat(data[key].unbind(1), transform.dim)
            elif is_layer(transform):
                data.update(transform.forward_tensors(data))
            else:
                data = leaves(
                    torchrl_private.step_transform(transform, TensorDict(), TensorDict(data))
                )
        outputs: Tensors = {}
        for layer in self.layers:
            if (head := lower_head(layer)) is None:
                lower(layer)(data, torch.Size())
            else:
                parameters = {
                    as_path(k)[-1].removeprefix("policy_"): data[k] for k in head.parameter_keys
                }
                data[head.action_key] = head.family.mode(*parameters.values())
                outputs.update(parameters.items())
        outputs |= {key: self._for_the_simulator(data[key]) for key in self.actions}
        return {key_name(key): value for key, value in outputs.items()}

    def _for_the_simulator(self, action: Tensor) -> Tensor:
        """Do to the action what the env adapter would."""
        space = self._action_space
        if isinstance(space, Box):
            action = action.clamp(*(torch.tensor(x).float() for x in (space.low, space.high)))
            return action if np.issubdtype(space.dtype, np.floating) else action.round().long()
        if space is not None and (start := start_of(space)) is not None:
            return action + torch.tensor(start)
        return action if self._offered is None else torch.tensor(self._offered)[action]


def cannot_export(reason: str) -> UsageError:
    return UsageError(
        f"This policy cannot be exported: {reason}. The file has no state between steps, and "
        "holds only transforms of the observations."
    )
