"""The shell that makes an env with a tensor level a TorchRL ``EnvBase``."""

from collections.abc import Mapping

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite
from torchrl.envs import EnvBase

from rlkit_plugins.envs.viewer import Viewer
from rlkit_plugins.keys import END_FLAGS, Key
from rlkit_plugins.tensor_level import Tensors, group_shapes, with_rows
from rlkit_plugins.torchrl_private import as_tensordict


class TensorLevelEnv(EnvBase):
    """A subclass calls ``_declare``, and writes ``reset_tensors`` and ``step_tensors``.

    Nothing resets by itself: a step that ends an episode returns its final observation, and the
    reset that follows returns the first one of the next.
    """

    def __init__(self, num_envs: int, device: torch.device | str | None) -> None:
        super().__init__(batch_size=(num_envs,), device=device or "cpu")
        self.num_envs = num_envs
        self.is_closed = False
        self._latest: Tensors = {}
        self._viewer: Viewer | None = None

    def _declare(self, observations: Mapping, actions: Mapping, rewards: Mapping) -> None:
        """Set the specs, given those of one env."""

        def batched(specs: Mapping) -> Composite:
            return Composite(dict(specs)).expand(self.batch_size).to(self.device)

        self.full_observation_spec = batched(observations)
        self.full_action_spec = batched(actions)
        self.full_reward_spec = batched(rewards)
        self.full_done_spec = batched(
            {k: Categorical(2, (1,), dtype=torch.bool) for k in END_FLAGS}
        )
        self._groups = group_shapes(self)
        self._actions_read: list[Key] = list(self.action_keys)
        self._observed: list[Key] = list(self.observation_keys)

    def reset_tensors(self, rows: Tensor | None = None) -> Tensors:
        raise NotImplementedError

    def step_tensors(self, data: Tensors) -> Tensors:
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

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        partial = tensordict.get("_step", None)
        if partial is not None and not partial.all():
            raise NotImplementedError(
                f"{type(self).__name__} steps all of its envs together, so it cannot honour a "
                '"_step" mask. Roll out with break_when_any_done=False.'
            )
        self._latest = self.step_tensors({key: tensordict[key] for key in self._actions_read})
        return as_tensordict(self._latest, self.batch_size, self.device, self._groups)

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
                if key in self._observed
            }
        return as_tensordict(self._latest, self.batch_size, self.device, self._groups)
