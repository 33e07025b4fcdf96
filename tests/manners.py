"""Envs with manners of their own."""

import os
import random

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from tests.counting import Counting


class Licensed(Counting):
    """A process can hold only one at a time."""

    holders = set()

    def __init__(self, for_good=False, **options):
        self.for_good = for_good
        if os.getpid() in self.holders:
            raise RuntimeError("the licence is in use")
        self.holders.add(os.getpid())
        super().__init__(**options)

    def close(self):
        if not self.for_good:
            self.holders.discard(os.getpid())


class Wandering(Counting):
    def __init__(self, home):
        os.chdir(home)
        super().__init__()
        self.home = home

    def step(self, action):
        os.chdir(self.home)
        return super().step(action)


class Dealing(gym.Env):
    """All of its copies deal from one pile, whose second card is outside the space."""

    observation_space = action_space = spaces.Discrete(2)
    pile = []

    def reset(self, *, seed=None, options=None):
        return self.pile.pop(0), {}


class Meddling(Counting):
    def __init__(self, doubles=False):
        super().__init__()
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64 if doubles else torch.float32)


class Differentiating(Counting):
    """Pays the derivative of x² at 1."""

    def step(self, action):
        (x := torch.ones((), requires_grad=True)).square().backward()
        self.reward = x * x.grad
        return super().step(action)


class Untidy(Counting):
    """Pays 1 as a number, a list or an array, and gives its flags as arrays or numbers."""

    def step(self, action):
        seen, _, ended, _, info = super().step(action)
        reward = [1, [1.0], np.ones((1, 1))][action]
        return seen[None] if action else seen, reward, np.array([ended]), 0, info


class Unseeded(Counting):
    def step(self, action):
        self.reward = np.random.rand() + random.random() + torch.rand(()).item()
        return super().step(action)


class Priced(Counting):
    def __init__(self, prices):
        super().__init__(len(prices))
        self.prices = prices

    def step(self, action):
        self.reward = self.prices[self.time]
        return super().step(action)


class Dark(Counting):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, level=0, render_mode=None):
        super().__init__()
        self.level, self.render_mode = level, render_mode

    def render(self):
        return np.full((8, 8, 3), self.level, np.uint8)


class InPlace(gym.Env):
    """Counts to three in the one array that it ever returns."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 0.0, self.count[0] == 3, False, {}


for kind in (
    Licensed,
    Wandering,
    Dealing,
    Meddling,
    Differentiating,
    Untidy,
    Unseeded,
    Priced,
    Dark,
):
    gym.register(f"{kind.__name__}-v0", kind, disable_env_checker=True)
