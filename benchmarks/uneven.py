"""A simulator that only waits. Workers import this, so it imports no torch."""

import os
import time
from typing import Any

import gymnasium as gym
import numpy as np

QUICK, SLOW, ONE_IN = 0.02, 0.5, 50


class Uneven(gym.Env):
    """Each step takes 20 ms or, one time in 50, 500 ms, times ``scale``.

    It observes that wait, and its process's id.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, index: int, scale: float = 1.0) -> None:
        self._draws, self._scale = np.random.default_rng(index), scale

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._steps = 0
        return np.array([0, os.getpid()], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        wait = self._scale and self._scale * (SLOW if self._draws.random() < 1 / ONE_IN else QUICK)
        if wait:
            time.sleep(wait)
        self._steps += 1
        return np.array([wait, os.getpid()], np.float32), 1.0, False, self._steps == 200, {}
