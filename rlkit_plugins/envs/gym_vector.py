"""A TorchRL env over any gymnasium vector env."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from rlkit_plugins.envs.gym_stepping import make_stepper
from rlkit_plugins.envs.simulator import SimulatorEnv
from rlkit_plugins.errors import UsageError
from rlkit_plugins.space_specs import observation_specs, to_spec
from rlkit_plugins.spaces import ActionCodec, Arrays, ObservationCodec, outcome


class GymVectorEnv(SimulatorEnv):
    """Gives the same real transitions in each of gymnasium's autoreset modes, and no others.

    Float observations become float32. A continuous action is clipped to the space on its way in,
    and the TensorDict keeps the unclipped one. The env takes over ``vector_env`` and closes it.

    Args:
        info_keys: numbers or flags to copy from each step's ``info``, as float32 ``[envs, 1]``.
            They are NaN where the env gives none, and at a reset. An observation of the same name
            takes precedence.
        step_threads: the most threads that may step a ``SyncVectorEnv``'s envs, which must then
            share no state. It pays for simulators that release Python's lock, as MuJoCo does.

    Attributes:
        sources: the gymnasium space behind each observation.
    """

    def __init__(
        self,
        vector_env: VectorEnv,
        *,
        info_keys: Sequence[str] = (),
        step_threads: int = 1,
        device: torch.device | str | None = None,
    ) -> None:
        if not isinstance(vector_env, VectorEnv):
            raise UsageError(
                f"GymVectorEnv takes a gymnasium vector env, not {type(vector_env).__name__}. "
                "Use gymnasium.make_vec, or make_env with an id."
            )
        if not isinstance(step_threads, int) or step_threads < 1:
            raise UsageError(f"step_threads={step_threads} must be a positive whole number.")
        codec = ObservationCodec(vector_env.single_observation_space)
        actions = ActionCodec(vector_env.single_action_space)
        specs = observation_specs(codec, info_keys)
        super().__init__(vector_env.num_envs, specs, to_spec(actions.space), device)
        self.info_keys = [key for key in info_keys if key not in codec.spaces]
        self.sources, self._actions = codec.sources, actions
        self._stepper = make_stepper(vector_env, codec, step_threads)
        self.vector_env = self._stepper.vector_env

    def _reset_simulators(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        with torch.enable_grad():
            arrays = self._stepper.reset(rows, seeds)
        for key in self.info_keys:
            arrays[key] = np.full((len(rows), 1), np.nan, np.float32)
        return arrays

    def _step_simulators(self, action: np.ndarray) -> tuple[Any, ...]:
        # Collectors turn gradients off, and an env may train a model of its own.
        with torch.enable_grad():
            observations, *ending = self._stepper.step(self._actions(action))
        for key in self.info_keys:
            observations[key] = np.array(self._stepper.reported(key), np.float32).reshape(-1, 1)
        return observations, *outcome(*ending)

    def render(self) -> np.ndarray | None:
        """Return the first env's picture, if it was made with ``render_mode="rgb_array"``."""
        frame = self._stepper.render() if self.vector_env.render_mode == "rgb_array" else None
        return None if frame is None else np.asarray(frame)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.vector_env.close()
        super().close(raise_if_closed=raise_if_closed)
