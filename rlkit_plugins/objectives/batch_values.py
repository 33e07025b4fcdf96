"""A critic's values for each step of a batch and for what came after it."""

from collections.abc import Callable

import torch
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from rlkit_plugins.compact import FinalObservations
from rlkit_plugins.keys import Key, in_next
from rlkit_plugins.lowering import flatten_modules, lower
from rlkit_plugins.tensor_level import Tensors

Read = Callable[[Key], Tensor]
"""Returns an entry of the batch as ``[envs, time, ...]``."""

_CHUNK_ELEMENTS = 2**23  # Bounds the float copy that a network makes of uint8 pixels.


class BatchValues:
    """Runs a feed-forward critic once on each distinct observation."""

    def __init__(self, critic: TensorDictModuleBase, value_key: Key) -> None:
        self._in_keys, self._value_key = list(critic.in_keys), value_key
        self._stages = [lower(module) for module in flatten_modules(critic)]

    def now(self, read: Read) -> Tensor:
        inputs = {key: read(key) for key in self._in_keys}
        values = self._run({key: x.flatten(0, 1) for key, x in inputs.items()})
        return values.unflatten(0, inputs[self._in_keys[0]].shape[:2])

    def after(self, read: Read, value: Tensor, final: FinalObservations | None) -> Tensor:
        """Reuse the following step's ``value`` wherever it saw the very same observation."""
        if final is not None:
            inputs = {
                key: final.values[key]
                if key in final.values
                else read(in_next(key))[final.env, final.time]
                for key in self._in_keys
            }
            return final.shifted(value, self._run(inputs))
        after = {key: read(in_next(key)) for key in self._in_keys}
        differs = torch.zeros(value.shape[:2], dtype=torch.bool, device=value.device)
        differs[:, -1] = True
        for key, observation in after.items():
            changed = observation[:, :-1] != read(key)[:, 1:]
            differs[:, :-1] |= changed.unsqueeze(-1).flatten(2).any(-1)
        next_value = value.roll(-1, 1)
        next_value[differs] = self._run({key: x[differs] for key, x in after.items()})
        return next_value

    def _run(self, inputs: Tensors) -> Tensor:
        """Run the critic on ``[rows, ...]`` inputs."""
        rows = max(1, _CHUNK_ELEMENTS // sum(x[0].numel() for x in inputs.values()))
        values = []
        for parts in zip(*(x.split(rows) for x in inputs.values()), strict=True):
            data = dict(zip(inputs, parts, strict=True))
            for stage in self._stages:
                stage(data, parts[0].shape[:1])
            values.append(data[self._value_key])
        return torch.cat(values)
