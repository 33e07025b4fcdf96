"""A TorchRL env over any gymnasium vector env."""

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from rlkit_plugins.envs.gym_stepping import make_stepper
from rlkit_plugins.envs.simulator import Arrays, SimulatorEnv
from rlkit_plugins.envs.spaces import ActionCodec, ObservationCodec
from rlkit_plugins.errors import UsageError


class GymVectorEnv(SimulatorEnv):
    """Gives the same real transitions in each of gymnasium's autoreset modes, and no others.

    Float observations become float32. A continuous action is clipped to the space on its way in,
    and the TensorDict keeps the unclipped one. The env takes over ``vector_env`` and closes it.
    """

    def __init__(self, vector_env: VectorEnv, *, device: torch.device | str | None = None) -> None:
        if not isinstance(vector_env, VectorEnv):
            raise UsageError(
                f"GymVectorEnv takes a gymnasium vector env, not {type(vector_env).__name__}. "
                "Use gymnasium.make_vec, or make_env with an id."
            )
        codec = ObservationCodec(vector_env.single_observation_space)
        actions = ActionCodec(vector_env.single_action_space)
        super().__init__(vector_env.num_envs, codec.specs, actions.spec, device)
        self._actions = actions
        self._stepper = make_stepper(vector_env, codec)
        self.vector_env = self._stepper.vector_env

    def _reset_simulators(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        return self._stepper.reset(rows, seeds)

    def _step_simulators(
        self, action: np.ndarray
    ) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray]:
        observations, reward, terminated, truncated = self._stepper.step(self._actions(action))
        return (
            observations,
            np.array(reward, np.float32).reshape(-1, 1),
            np.array(terminated, bool).reshape(-1, 1),
            np.array(truncated, bool).reshape(-1, 1),
        )

    def render(self) -> np.ndarray | None:
        """Return the first env's picture, if it was made with ``render_mode="rgb_array"``."""
        frames = self.vector_env.render() if self.vector_env.render_mode == "rgb_array" else None
        return np.asarray(frames[0]) if frames else None

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.vector_env.close()
        super().close(raise_if_closed=raise_if_closed)
