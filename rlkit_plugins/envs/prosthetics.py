"""The NeurIPS 2018 AI for Prosthetics task, round 2, as a gymnasium env.

Its id is ``rlkit_plugins.envs.prosthetics:Prosthetics-v0``. The simulator runs in the interpreter
that ``RLKIT_OPENSIM_PYTHON`` names.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from rlkit_plugins.envs.opensim_bridge import Bridge, find_interpreter
from rlkit_plugins.errors import UsageError

_OBSERVATIONS, _MUSCLES = 160, 19


class Prosthetics(gym.Env):
    """osim-rl's ``ProstheticsEnv`` with its own observations and reward.

    A fall terminates the episode, and its 1,000th step truncates it. If the simulator fails,
    the call raises, and the next ``reset`` starts another.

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
        if render_mode is not None:
            raise UsageError("OpenSim has a viewer of its own. Use env.options.visualize=true.")
        if not integrator_accuracy > 0:
            raise UsageError(f"integrator_accuracy={integrator_accuracy} must be positive.")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (_OBSERVATIONS,), np.float32)
        self.action_space = gym.spaces.Box(0, 1, (_MUSCLES,), np.float32)
        self._options = {
            "visualize": bool(visualize),
            "integrator_accuracy": float(integrator_accuracy),
        }
        self._interpreter = find_interpreter()
        self._bridge: Bridge | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if self._bridge is None or not self._bridge.is_open:
            # Started only now, so that an env that is built for its spaces costs nothing.
            self._bridge = Bridge(self._interpreter)
            self._bridge.call("load", self._options)
        # The scores of stored runs depend on its being the second of two draws.
        episode_seed = int(self.np_random.integers(2**32, size=2)[1])
        return np.array(self._bridge.call("reset", episode_seed), np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._bridge is None or not self._bridge.is_open:
            raise gym.error.ResetNeeded("OpenSim is not running. Call reset before step.")
        observation, reward, fallen, late = self._bridge.call("step", np.asarray(action).tolist())
        return np.array(observation, np.float32), reward, fallen, late, {}

    def close(self) -> None:
        if self._bridge is not None:
            self._bridge.close()


gym.register("Prosthetics-v0", f"{__name__}:Prosthetics")
