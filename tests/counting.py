"""Tiny envs and policies whose right answers can be worked out on paper."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from tensordict.nn import TensorDictModule
from torch.utils._python_dispatch import TorchDispatchMode
from torchrl.envs import Compose, TransformedEnv

from rlkit_plugins.envs import GymVectorEnv
from rlkit_plugins.modules import MLP, ActorCritic

ACTION_SPACES = [
    spaces.Discrete(3),
    spaces.Box(-1, 1, (2,)),
    spaces.Box(-1, 1, (3, 2)),
    spaces.MultiDiscrete([2, 5, 3]),
    spaces.MultiBinary([3, 2]),
]


class Counting(gym.Env):
    """Observes (episode, step, last action), and pays ``reward`` a step for ``length`` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def __init__(self, length=3, truncates=False, reward=1.0, action_space=None):
        self.length, self.truncates, self.reward = length, truncates, reward
        self.action_space = action_space or spaces.Discrete(3)
        self.episode, self.actions = -1, []

    def observe(self, action=0):
        return np.array([self.episode, self.time, np.sum(action)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.time < self.length, "stepped past the end of an episode"
        self.time += 1
        self.actions.append(action)
        ended = self.time == self.length
        return (
            self.observe(action),
            self.reward,
            ended and not self.truncates,
            ended and self.truncates,
            {},
        )


class CountingPixels(Counting):
    """Shows 10 * episode + step + 1 in red, and 50 and 100 more in green and blue."""

    observation_space = spaces.Box(0, 255, (12, 10, 3), np.uint8)

    def observe(self, action=0):
        colour = (10 * self.episode + self.time + 1 + np.array([0, 50, 100])) % 256
        return np.broadcast_to(colour, (12, 10, 3)).astype(np.uint8)


class ChannelsFirst(CountingPixels):
    observation_space = spaces.Box(0, 255, (3, 12, 10), np.uint8)

    def observe(self, action=0):
        return super().observe().transpose(2, 0, 1)


gym.register("ChannelsFirst-v0", ChannelsFirst)
gym.register("Counting-v0", Counting)
gym.register("CountingPixels-v0", CountingPixels)


def counting_env(*transforms, lengths=(2, 3, 5), kind=Counting, **options):
    """Every second env truncates, and the others terminate."""
    makers = [
        lambda n=n, odd=index % 2 == 1: kind(n, truncates=odd, **options)
        for index, n in enumerate(lengths)
    ]
    env = GymVectorEnv(gym.vector.SyncVectorEnv(makers))
    return TransformedEnv(env, Compose(*transforms)) if transforms else env


def constant_policy(key="observation"):
    return TensorDictModule(lambda x: torch.ones(len(x), dtype=torch.int64), [key], ["action"])


def roll(env, steps):
    """Roll out through TorchRL's own interface, with random actions."""
    return env.rollout(steps, break_when_any_done=False)


def small_model(env, shared=True):
    """A model whose outputs depend clearly on its input."""
    inputs = env.observation_spec["observation"].shape[-1]
    critic_trunk = None if shared else MLP([inputs, 16])
    model = ActorCritic(MLP([inputs, 16]), 16, env.action_spec_unbatched, critic_trunk=critic_trunk)
    for parameter in model.action_head.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def assert_same_batch(ours, theirs):
    assert set(ours.keys(True, True)) == set(theirs.keys(True, True))
    assert ours.batch_size == theirs.batch_size
    for key, value in theirs.items(True, True):
        torch.testing.assert_close(ours[key], value, msg=lambda text, key=key: f"{key}: {text}")


class NoHostReads(TorchDispatchMode):
    """Fails on any operation that would make the host wait for a GPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if func is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not waits, f"{func} reads back to the host"
        return func(*args, **(kwargs or {}))
