"""An env over a batch of simulators that run on the host, on numpy arrays."""

import numpy as np
import torch
from torch import Tensor
from torchrl.data import TensorSpec, Unbounded

from rlkit_plugins.envs.tensor_env import TensorLevelEnv
from rlkit_plugins.keys import Key
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.spaces import Arrays, check_action
from rlkit_plugins.tensor_level import Tensors, upload


class SimulatorEnv(TensorLevelEnv):
    """A subclass writes ``_reset_simulators`` and ``_step_simulators``, which return new arrays."""

    def __init__(
        self,
        num_envs: int,
        observations: dict[Key, TensorSpec],
        action: TensorSpec,
        device: torch.device | str | None,
    ) -> None:
        super().__init__(num_envs, device)
        self._declare(observations, {"action": action}, {"reward": Unbounded((1,))})
        self._action_shape = (num_envs, *action.shape)
        self._discrete = not action.dtype.is_floating_point
        self._seeds: dict[int, int] = {}

    def _reset_simulators(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        """Reset ``rows`` and return their observations."""
        raise NotImplementedError

    def _step_simulators(
        self, action: np.ndarray
    ) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray]:
        """Return observations, then the reward, terminated and truncated, each ``[envs, 1]``."""
        raise NotImplementedError

    def _set_seed(self, seed: int | None) -> None:
        """Give each env a stream of its own, from its next reset on."""
        self._seeds.clear()
        if seed is not None:
            self._seeds.update(enumerate(derive_seeds(self.num_envs, seed)))

    def _tensors(self, arrays: Arrays) -> Tensors:
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        device = self.device
        if device is not None and device.type != "cpu":
            tensors = {key: upload(tensor, device) for key, tensor in tensors.items()}
        return tensors

    def reset_arrays(self, rows: np.ndarray | Tensor | None = None) -> Arrays:
        index = list(range(self.num_envs)) if rows is None else rows.tolist()
        seeds = [self._seeds.pop(row, None) for row in index]
        return self._reset_simulators(index, seeds)

    def step_arrays(self, data: Arrays) -> Arrays:
        action = data["action"]
        check_action(action, self._action_shape, self._discrete)
        arrays, reward, terminated, truncated = self._step_simulators(action)
        if self._viewer is not None:
            self._viewer.show(self.render)
        arrays["reward"] = reward
        arrays["terminated"] = terminated
        arrays["truncated"] = truncated
        arrays["done"] = terminated | truncated
        return arrays

    def reset_tensors(self, rows: Tensor | None = None) -> Tensors:
        return self._tensors(self.reset_arrays(rows))

    def step_tensors(self, data: Tensors) -> Tensors:
        return self._tensors(self.step_arrays({"action": data["action"].numpy(force=True)}))
