"""The NeurIPS 2018 AI for Prosthetics task, round 2, as a gymnasium env.

Its id is ``rlkit_plugins.envs.prosthetics:Prosthetics-v0``. It needs the ``opensim`` extra.
"""

import contextlib
import importlib.util
import io
import random
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

from rlkit_plugins.errors import UsageError

_OBSERVATIONS, _MUSCLES, _STEPS = 160, 19, 1000


class Prosthetics(gym.Env):
    """osim-rl's ``ProstheticsEnv`` with its own observations and reward.

    A fall terminates the episode, and its 1,000th step truncates it.

    Args:
        integrator_accuracy: a larger one makes steps quicker.
        visualize: open OpenSim's viewer, which needs a display.
    """

    def __init__(
        self,
        integrator_accuracy: float = 5e-5,
        visualize: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if not all(map(importlib.util.find_spec, ("opensim", "osim"))):
            raise UsageError(
                'The prosthetics task needs the opensim extra: pip install "opensim==4.6" '
                '"osim-rl==2.1.5"'
            )
        if render_mode is not None:
            raise UsageError("OpenSim has a viewer of its own. Use env.options.visualize=true.")
        if not integrator_accuracy > 0:
            raise UsageError(f"integrator_accuracy={integrator_accuracy} must be positive.")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (_OBSERVATIONS,), np.float32)
        self.action_space = gym.spaces.Box(0, 1, (_MUSCLES,), np.float32)
        self._options = {"visualize": visualize, "integrator_accuracy": integrator_accuracy}
        self._task: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        with _global_generators_seeded(int(self.np_random.integers(2**32))):
            # Loaded only now, so that an env that is built for its spaces opens no window.
            self._task = self._task or _load(self._options)
        with _global_generators_seeded(int(self.np_random.integers(2**32))):
            return np.array(self._task.reset(), np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, _, _ = self._task.step(action)
        fallen, late = bool(self._task.is_done()), self._task.osim_model.istep >= _STEPS
        return np.array(observation, np.float32), float(reward), fallen, late, {}


def _load(options: dict[str, Any]) -> Any:
    import opensim

    opensim.Logger.removeFileSink()
    opensim.Logger.setLevelString("Error")
    # The old gym prints a notice when it is imported.
    with contextlib.redirect_stderr(io.StringIO()):
        from osim.env import ProstheticsEnv
    controller = opensim.PrescribedController
    by_name = controller.prescribeControlForActuator

    def by_index(self: Any, index: int, function: Any) -> None:
        # osim-rl passes the actuator's index, and OpenSim 4.6 wants its name.
        by_name(self, self.getSocket("actuators").getConnecteeAsObject(index).getName(), function)

    with (
        mock.patch.object(controller, "prescribeControlForActuator", by_index),
        warnings.catch_warnings(action="ignore"),
    ):
        return ProstheticsEnv(difficulty=1, **options)


@contextlib.contextmanager
def _global_generators_seeded(seed: int) -> Iterator[None]:
    """osim-rl seeds and draws from these, which other envs of the process share."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


gym.register("Prosthetics-v0", f"{__name__}:Prosthetics")
