import random

import numpy as np
import pytest
import torch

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
