import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import make_env
from rlkit_plugins.training import evaluate
from rlkit_plugins.training.scores import Scorekeeper
from rlkit_plugins.transforms import NormalizeObservation, NormalizeReward, ScaleReward
from tests.counting import constant_policy, counting_env, roll, small_model


@pytest.mark.parametrize("steps", [1, 2, 12])
def test_a_three_step_episode_logs_three_however_batches_cut_it_and_rewards_are_scaled(steps):
    env = counting_env(ScaleReward(0.1), NormalizeReward(0.9), lengths=(3, 5))
    scorekeeper = Scorekeeper()
    collector = RolloutCollector(env, frames_per_batch=2 * steps, total_frames=24)
    episodes = [episode[:3] for batch in collector for episode in scorekeeper.update(batch)]
    assert episodes == [(0, 3, 3), (1, 5, 5), (0, 3, 3), (0, 3, 3), (1, 5, 5), (0, 3, 3)]


@pytest.mark.parametrize("seed", range(20))
def test_episodes_equal_those_of_a_step_by_step_count(seed):
    draw, scorekeeper = np.random.default_rng(seed), Scorekeeper(["a", "b"])
    envs, chance = int(draw.integers(1, 5)), draw.choice([0.05, 0.5, 1])
    found, expected, under_way = [], [], np.zeros((envs, 3))
    for steps in draw.integers(1, 9, 12).tolist():
        done = draw.random((envs, steps, 1)) < chance
        rewards = draw.integers(-9, 9, (2, envs, steps, 2, 1)).astype(np.float32)
        outcome = {"done": done, "a": {"reward": rewards[0]}, "b": {"reward": rewards[1]}}
        scorekeeper.add(TensorDict({"next": outcome}, [envs, steps]))
        found += scorekeeper.take_ended() if steps % 2 else []
        for time, env in np.ndindex(steps, envs):
            under_way[env] += [1, *rewards[:, env, time].mean((1, 2))]
            if done[env, time]:
                length, first, second = under_way[env]
                expected.append((env, first, length, None, (first, second)))
                under_way[env] = 0
    assert found + scorekeeper.take_ended() == expected


def test_every_env_gives_the_same_number_of_episodes():
    scores = evaluate(counting_env(lengths=(1, 70)), constant_policy(), 4, seed=0)
    assert scores == [1, 1, 70, 70]


def test_normalisers_are_frozen_during_evaluation_only():
    env = counting_env(normalizer := NormalizeObservation())
    roll(env, 3)
    count = normalizer.moments[0].count.item()
    evaluate(env, constant_policy(), 3, seed=0)
    assert (normalizer.moments[0].count, normalizer.frozen) == (count, False)


def test_evaluation_repeats_and_leaves_the_global_random_streams_alone():
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    env, scores = make_env("CartPole-v1", 2), []
    policy = small_model(env).policy
    for seed in (5, 5, 6):
        play = lambda seed=seed: scores.append(evaluate(env, policy, 6, seed=seed, greedy=False))  # noqa: E731
        assert draws(play) == draws(list)
    assert scores[0] == scores[1] != scores[2]
