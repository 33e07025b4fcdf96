"""One group's replay buffer."""

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from rlkit_plugins.collectors import NStepTransitions
from rlkit_plugins.tensor_level import Key, as_path
from rlkit_plugins.training.multi_agent.config import DQNConfig

_PRIORITY_EXPONENT, _SMALLEST_ERROR = 0.3, 1e-8  # Both apply to squared errors.
_WEIGHT_EXPONENT = 0.5


class GroupReplay:
    """Keeps ``keys`` of a group's n-step transitions in a TorchRL ``buffer``, on the device."""

    def __init__(self, config: DQNConfig, group: str, keys: list[Key]) -> None:
        self._group, self._keys, self._size = group, keys, config.replay_size
        self._by_agent = config.replay_unit == "agent"
        self._n_step = NStepTransitions(config.gamma, config.n_steps)
        storage = LazyTensorStorage(config.replay_size, device=config.device)
        self.buffer = TensorDictReplayBuffer(storage=storage)
        # TorchRL's prioritised sampler loads only beside the one torch that it was built with.
        self._priorities = (
            torch.ones(self._size, device=config.device) if config.prioritized else None
        )

    def sample(self, count: int) -> TensorDictBase:
        """Draw transitions, evenly or by priority and with weights (Schaul et al. 2016)."""
        if self._priorities is None:
            return self.buffer.sample(count)
        priorities = self._priorities[: len(self.buffer)]
        index = torch.multinomial(priorities, count, replacement=True)
        weight = (priorities[index] / priorities.min()) ** -_WEIGHT_EXPONENT
        return self.buffer[index].update({"index": index, "priority_weight": weight})

    def update_priorities(self, sample: TensorDictBase) -> None:
        """Take them from the ``"td_error"`` that the loss has written into a sample."""
        assert self._priorities is not None
        errors = sample["td_error"].flatten() + _SMALLEST_ERROR
        self._priorities[sample["index"]] = errors**_PRIORITY_EXPONENT

    def extend(self, batch: TensorDictBase) -> None:
        """Add a collected batch, ``[envs, time]``."""
        steps = self._n_step(batch.select(*self._keys, ("next", "done"), strict=False))
        if not (count := steps.batch_size.numel()):
            return
        agents = steps[self._group, "action"].shape[2] if self._by_agent else 1
        rows = {}
        for key in self._keys:
            if (value := steps.get(key, None)) is None:
                continue
            # Time goes first, so that a buffer too small for the batch keeps its newest steps.
            value = value.transpose(0, 1).flatten(0, 1)
            if agents > 1 and self._group in as_path(key):
                value = value.reshape(count * agents, 1, *value.shape[2:])
            elif agents > 1:
                value = value.repeat_interleave(agents, 0)
            rows[key] = value[-self._size :]
        index = self.buffer.extend(TensorDict(rows, [min(count * agents, self._size)]))
        if self._priorities is not None:
            self._priorities[index] = self._priorities[: len(self.buffer)].max()
