"""Small envs with the kinds of spaces that users bring. They check that the defaults learn.

An episode has ten steps, and each pays up to 1. Chance earns 5, or 7.5 on the thermostat.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.random import Generator


def _codes(side: int, random: Generator) -> np.ndarray:
    board = random.integers(0, 2, (6, 6))
    board[random.integers(6), 5 * side] = 2
    return board


def _flags(side: int, random: Generator) -> np.ndarray:
    planes = random.random((36, 36, 5)) < 0.05
    planes[:, 18 * side : 18 * side + 18, 3] = True
    return planes


def _counts(side: int, random: Generator) -> np.ndarray:
    return np.array([random.integers(70_000, 71_000) + 1000 * side, random.integers(10)])


def _depths(side: int, random: Generator) -> np.ndarray:
    image = random.integers(40_000, 40_100, (40, 40))
    top, left = random.integers(30), random.integers(10) + 20 * side
    image[top : top + 10, left : left + 10] -= 9000
    return image


def _table(side: int, random: Generator) -> np.ndarray:
    table = random.normal(0, 1, (32, 33)) * np.logspace(-3, 3, 33)
    table[:, 0] += 0.02 * side
    return table


def _words(side: int, random: Generator) -> str:
    return f"{random.choice(['go', 'walk', 'turn'])} to the {['left', 'right'][side]}"


_SIGNS: dict[str, tuple[spaces.Space, Callable[[int, Generator], Any]]] = {
    "Codes": (spaces.Box(0, 255, (6, 6), np.uint8), _codes),
    "Flags": (spaces.Box(0, 1, (36, 36, 5), np.uint8), _flags),
    "Counts": (spaces.Box(0, 100_000, (2,), np.int64), _counts),
    "Depths": (spaces.Box(0, 65_535, (40, 40), np.uint16), _depths),
    "Table": (spaces.Box(-np.inf, np.inf, (32, 33)), _table),
    "Words": (spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz "), _words),
}


class Fork(gym.Env):
    """A sign of the given ``kind`` says whether to go left or right."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind: str) -> None:
        self.observation_space, self._draw = _SIGNS[kind]

    def _sign(self) -> Any:
        self._side = int(self.np_random.integers(2))
        sign = self._draw(self._side, self.np_random)
        return sign if isinstance(sign, str) else sign.astype(self.observation_space.dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._sign(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        reward = float(action == self._side)
        return self._sign(), reward, False, False, {}


class Thermostat(gym.Env):
    """Set the temperature that is asked for, between 500 and 900 degrees."""

    observation_space = action_space = spaces.Box(500, 900, (1,))

    def _ask(self) -> np.ndarray:
        self._wanted = self.np_random.uniform(500, 900, 1).astype(np.float32)
        return self._wanted

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._ask(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = 1 - abs(action - self._wanted).item() / 400
        return self._ask(), reward, False, False, {}


for name in _SIGNS:
    gym.register(f"{name}-v0", Fork, max_episode_steps=10, kwargs={"kind": name})
gym.register("Thermostat-v0", Thermostat, max_episode_steps=10)
