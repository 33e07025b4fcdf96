from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from torchrl.collectors import Collector
from torchrl.envs import StepCounter

from rlkit_plugins.envs import GymVectorEnv, make_env
from tests.counting import Counting, constant_policy, counting_env, roll

MAKERS = [lambda: Counting(2), lambda: Counting(3, truncates=True)]
VECTORS = {
    "sync": SyncVectorEnv,
    "wrapped": lambda makers, **options: VectorWrapper(SyncVectorEnv(makers, **options)),
    "async": partial(AsyncVectorEnv, context="fork"),
}


@pytest.fixture(params=["NextStep", "SameStep", "Disabled"])
def mode(request):
    return request.param


@pytest.fixture(params=VECTORS)
def env(request, mode):
    env = GymVectorEnv(VECTORS[request.param](MAKERS, autoreset_mode=mode))
    yield env
    env.close()


def test_every_autoreset_mode_gives_the_same_real_transitions(env):
    batch = env.rollout(6, constant_policy(), break_when_any_done=False)
    assert batch["observation"][..., :2].tolist() == [
        [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]],
        [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]],
    ]
    assert torch.equal(batch["next", "observation"][..., 1], batch["observation"][..., 1] + 1)
    assert (batch["next", "reward"] == 1).all()
    assert batch["next", "terminated"].nonzero()[:, :2].tolist() == [[0, 1], [0, 3], [0, 5]]
    assert batch["next", "truncated"].nonzero()[:, :2].tolist() == [[1, 2], [1, 5]]


def test_a_row_that_did_not_finish_is_really_reset_when_asked(env):
    batch = roll(env.append_transform(StepCounter(2)), 4)
    assert batch["observation"][..., :2].tolist() == [[[0, 0], [0, 1], [1, 0], [1, 1]]] * 2


def test_specs_hold(env):
    env.check_env_specs(break_when_any_done="both")


def test_the_stock_collector_sees_what_single_gymnasium_envs_do():
    env = make_env("CartPole-v1", 3, max_episode_steps=15)
    env.set_seed(0)
    batch = next(iter(Collector(env, frames_per_batch=150)))
    assert batch["next", "terminated"].any() and batch["next", "truncated"].any()
    single = gym.make("CartPole-v1", max_episode_steps=15)
    for row in batch:
        for step, starts in zip(row, [True, *row["next", "done"][:-1]], strict=True):
            if starts:
                single.reset()
                single.unwrapped.state = step["observation"].double().numpy()
            observation, _, terminated, truncated, _ = single.step(step["action"].item())
            np.testing.assert_allclose(step["next", "observation"], observation, atol=1e-5)
            assert (step["next", "terminated"], step["next", "truncated"]) == (
                terminated,
                truncated,
            )


def test_a_native_vector_env_that_ignores_masks_is_replaced_by_an_exact_one():
    env = GymVectorEnv(gym.make_vec("CartPole-v1", 4, max_episode_steps=12))
    batch = roll(env, 60)
    goes_on = ~batch["next", "done"][:, :-1, 0]
    assert torch.equal(
        batch["next", "observation"][:, :-1][goes_on], batch["observation"][:, 1:][goes_on]
    )
    assert (batch["next", "reward"] == 1).all()
    assert batch["next", "truncated"].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VectorWrapper(gym.make_vec("CartPole-v1", 2)), "ignores reset_mask"),
        (
            lambda: gym.wrappers.vector.NormalizeReward(SyncVectorEnv(MAKERS)),
            "transforms.NormalizeReward",
        ),
        (lambda: AsyncVectorEnv(MAKERS, shared_memory=False, context="fork"), "invents a step"),
        (Counting, "takes a gymnasium vector env"),
    ],
)
def test_an_env_that_cannot_be_exact_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        GymVectorEnv(vector := make())
    vector.close()


def first_observations(seed):
    env = make_env("CartPole-v1", 4)
    env.set_seed(seed)
    return {tuple(row) for row in env.reset()["observation"].tolist()}


def test_a_seed_repeats_and_neighbouring_seeds_share_no_stream():
    assert first_observations(0) == first_observations(0)
    assert len(first_observations(0) | first_observations(1)) == 8


def test_the_env_gets_a_clipped_action_and_the_batch_keeps_the_sampled_one():
    env = counting_env(lengths=(3,), action_space=spaces.Box(-1, 2, (2,)))
    step = env.step(env.reset().set("action", torch.tensor([[-7.0, 9.0]])))
    assert env.vector_env.envs[0].actions[0].tolist() == [-1, 2]
    assert step["action"].tolist() == [[-7, 9]]


def test_a_discrete_start_is_honoured():
    env = counting_env(lengths=(50,), action_space=spaces.Discrete(3, start=-1))
    batch = roll(env, 30)
    assert env.vector_env.envs[0].actions == (batch["action"][0] - 1).tolist()
    assert set(batch["action"][0].tolist()) == {0, 1, 2}


def test_an_action_of_the_wrong_shape_is_not_broadcast():
    env = counting_env(lengths=(3, 3), action_space=spaces.Box(-1, 1, (2,)))
    with pytest.raises(ValueError, match=r"env takes \[2, 2\]"):
        env.step(env.reset().set("action", torch.zeros(2, 1)))


class Reusing(Counting):
    """Returns one float64 array again and again, inside a Dict."""

    observation_space = spaces.Dict(
        clock=spaces.Box(0, 9, (1,), np.float64),
        inner=spaces.Dict(mode=spaces.Discrete(9, start=5)),
    )
    clock = None

    def observe(self, action=0):
        self.clock = np.zeros(1) if self.clock is None else self.clock
        self.clock[0] = self.time
        return {"clock": self.clock, "inner": {"mode": self.time + 5}}


def test_dict_observations_keep_their_keys_and_are_copied():
    env = counting_env(lengths=(3,), kind=Reusing)
    env.check_env_specs(break_when_any_done="both")
    batch = roll(env, 4)
    assert batch["clock"].dtype == torch.float32
    assert batch["next", "clock"].flatten().tolist() == [1, 2, 3, 1]
    assert batch["inner", "mode"].flatten().tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "id",
    ["Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", "Hopper-v5", "tests.counting:Counting-v0"],
)
def test_make_env_gives_valid_specs(id):
    make_env(id, 2).check_env_specs(break_when_any_done="both")


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("PongDeterministic-v4", {}, "ALE/Pong-v5 with repeat_action_probability=0"),
        ("nowhere:Thing-v0", {}, "module 'nowhere'"),
        ("Pendulum-v1", {"gravity": 3}, "no option 'gravity'"),
        ("ALE/Pong-v5", {"noops_max": 3}, "Did you mean 'noop_max'"),
        ("CartPole-v1", {"num_envs": 0}, "at least 1"),
    ],
)
def test_make_env_names_the_mistake(id, options, message):
    with pytest.raises(ValueError, match=message):
        make_env(id, **options)


class Reporting(Counting):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {
            "is_success": np.array([self.length == 2])
        } if self.time == self.length else {}


@pytest.mark.parametrize("vector", VECTORS)
def test_an_info_belongs_to_the_step_that_gave_it_in_every_autoreset_mode(vector, mode):
    makers = [lambda: Reporting(2), lambda: Reporting(3)]
    env = GymVectorEnv(VECTORS[vector](makers, autoreset_mode=mode), info_keys=["is_success"])
    found = roll(env, 4)["next", "is_success"].squeeze(-1).nan_to_num(-1)
    env.close()
    assert found.tolist() == [[-1, 1, -1, 1], [-1, -1, 0, -1]]
