"""The shell that makes a batch of host simulators a TorchRL ``EnvBase``."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from rlkit_plugins.envs.viewer import Viewer
from rlkit_plugins.errors import UsageError
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.tensor_level import END_FLAGS, Key, Tensors, upload, with_rows

Arrays = dict[Key, np.ndarray]


class SimulatorEnv(EnvBase):
    """A subclass writes ``_reset_simulators`` and ``_step_simulators``, which return new arrays.

    Nothing resets by itself: a step that ends an episode returns its final observation, and the
    reset that follows returns the first one of the next.
    """

    def __init__(
        self,
        num_envs: int,
        observations: dict[Key, TensorSpec],
        action: TensorSpec,
        device: torch.device | str | None,
    ) -> None:
        super().__init__(batch_size=(num_envs,), device=device or "cpu")
        self.num_envs = num_envs
        flags = {key: Categorical(2, (1,), dtype=torch.bool) for key in END_FLAGS}
        self.full_observation_spec = self._batched(observations)
        self.full_action_spec = self._batched({"action": action})
        self.full_reward_spec = self._batched({"reward": Unbounded((1,))})
        self.full_done_spec = self._batched(flags)
        self.is_closed = False
        self._action_shape = (num_envs, *action.shape)
        self._discrete = not action.dtype.is_floating_point
        self._seeds: dict[int, int] = {}
        self._latest: Tensors = {}
        self._viewer: Viewer | None = None

    def _batched(self, specs: dict) -> Composite:
        return Composite(specs).expand(self.batch_size).to(self.device)

    def _reset_simulators(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        """Reset ``rows`` and return their observations."""
        raise NotImplementedError

    def _step_simulators(
        self, action: np.ndarray
    ) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray]:
        """Return observations, then the reward, terminated and truncated, each ``[envs, 1]``."""
        raise NotImplementedError

    def render(self) -> np.ndarray | None:
        """Return the first env as an ``[H, W, C]`` uint8 image, if it can be drawn."""
        raise NotImplementedError

    def watch(self, title: str = "rlkit") -> None:
        """Show the first env in a window from now on. Closing the window does not stop the env."""
        self._viewer = Viewer(title)

    def close(self, *, raise_if_closed: bool = True) -> None:
        if self._viewer is not None:
            self._viewer.close()
        super().close(raise_if_closed=raise_if_closed)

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
        if action.shape != self._action_shape or (self._discrete and action.dtype.kind == "f"):
            hint = " A discrete action is an index, and not one-hot." if self._discrete else ""
            raise UsageError(
                f"The action is {action.dtype} of shape {list(action.shape)}, but the env takes "
                f"{list(self._action_shape)} {'integers' if self._discrete else 'floats'}.{hint}"
            )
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

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        partial = tensordict.get("_step", None)
        if partial is not None and not partial.all():
            raise NotImplementedError(
                f"{type(self).__name__} steps all of its envs together, so it cannot honour a "
                '"_step" mask. Roll out with break_when_any_done=False.'
            )
        self._latest = self.step_tensors({"action": tensordict.get("action")})
        return TensorDict(self._latest, self.batch_size, device=self.device)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: object) -> TensorDictBase:
        if isinstance(seed := kwargs.get("seed"), int):
            self._set_seed(seed)
        mask = None if tensordict is None else tensordict.get("_reset", None)
        if mask is None or not self._latest or mask.all():
            self._latest = self.reset_tensors()
        else:
            rows = mask.reshape(-1).nonzero().squeeze(1).to(self.device)
            fresh = self.reset_tensors(rows) if len(rows) else {}
            # Transforms see every env, so those that go on keep their current observations.
            self._latest = {
                key: with_rows(full.to(self.device), rows, fresh[key]) if fresh else full
                for key, full in self._latest.items()
                if key != "reward" and key not in END_FLAGS
            }
        return TensorDict(self._latest, self.batch_size, device=self.device)
