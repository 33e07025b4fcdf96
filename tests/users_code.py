"""Envs, wrappers and trunks as a user would write them, for configs to name."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

OBSERVATIONS = {
    "box": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(-1, 1, (), np.float64),
    "discrete": spaces.Discrete(4, start=-1),
    "multi_discrete": spaces.MultiDiscrete([2, 5], start=[1, 0]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "board": spaces.Box(-1, 1, (3, 3), np.int8),
    "two_cameras": spaces.Box(0, 255, (16, 16, 6), np.uint8),
    "odd_names": spaces.Dict(_x=spaces.Box(0, 1), is_init=spaces.Box(0, 1)),
    "grey": spaces.Box(0, 255, (40, 36), np.uint8),
    "float_image": spaces.Box(0, 1, (40, 36, 3), np.float64),
}
OBSERVATIONS["mixed"] = spaces.Dict(
    camera=spaces.Box(0, 255, (20, 20, 3), np.uint8),
    depth=OBSERVATIONS["float_image"],
    state=spaces.Dict(joints=OBSERVATIONS["box"], gear=OBSERVATIONS["discrete"]),
    step_count=OBSERVATIONS["multi_binary"],
)
# Each with the action that pays best.
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=5), 6),
    "multi_discrete": (
        spaces.MultiDiscrete([[2, 4], [3, 2]], start=[[0, -1], [1, 0]]),
        [[1, 2], [1, 0]],
    ),
    "multi_binary": (spaces.MultiBinary(3), [1, 0, 1]),
    "box": (spaces.Box(-1, 1, (2, 2), np.float64), [[1, -1], [-1, 1]]),
    "vector": (spaces.Box(-1, 1, (2,)), [1, -1]),
    "scalar": (spaces.Box(-1, 1, ()), 1),
    "integer_box": (spaces.Box(-2, 2, (2,), np.int32), [-1, 2]),
}


class Target(gym.Env):
    """Costs the distance from one best action, for two steps, and succeeds if it ends on it."""

    def __init__(self, observation="box", action="discrete"):
        self.observation_space = OBSERVATIONS[observation]
        self.action_space, self.best = ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        self.time += 1
        miss = float(np.abs(action - np.array(self.best)).sum())
        info = {"is_success": miss < 0.3} if self.time == 2 else {}
        return self.observation_space.sample(), -miss, self.time == 2, False, info


gym.register("Target-v0", Target)


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Trunk(nn.Module):
    def __init__(self, observation_spec, width):
        super().__init__()
        inputs = sum(spec.shape.numel() for spec in observation_spec.values(True, True))
        self.layer = nn.Linear(inputs, width)

    def forward(self, *observations):
        return self.layer(torch.cat([x.flatten(1).float() for x in observations], 1)).tanh()


class AcrossRows(nn.Module):
    """Mistakes the batch for a sequence, as an LSTM does when it is given single steps."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4)

    def forward(self, observation):
        return self.lstm(observation)[0]


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state = nn.GRUCell(3, 4), None

    def forward(self, observation):
        self.state = self.cell(observation, self.state)
        return self.state
