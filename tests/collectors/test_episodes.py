import gymnasium as gym
import pytest
import torch
from torchrl import envs

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import GymVectorEnv
from rlkit_plugins.objectives import MonteCarloReturns
from rlkit_plugins.transforms import FrameStack
from tests.collectors.test_rollout import serial_env, stock_env
from tests.counting import Counting, counting_env, small_model


def lengths(batch):
    """Check that the batch is whole episodes, one after another, and return how long they are."""
    counts = batch["collector", "traj_ids"].unique_consecutive(return_counts=True)[1].tolist()
    assert batch["observation"][:, 1].tolist() == [t for n in counts for t in range(n)]
    assert batch["next", "observation"][:, 1].tolist() == [t + 1 for n in counts for t in range(n)]
    assert batch["next", "done"].flatten().tolist() == [
        t == n - 1 for n in counts for t in range(n)
    ]
    assert batch.names == ["time"]
    return counts


@pytest.mark.parametrize(
    "make", [counting_env, serial_env, lambda: counting_env(envs.StepCounter())]
)
def test_each_env_gives_its_share_however_short_its_episodes_are(make):
    policy = small_model(counting_env()).policy
    collector = RolloutCollector(make(), policy, episodes_per_batch=6, total_frames=41)
    batches = list(collector)
    assert [lengths(batch) for batch in batches] == [[2, 2, 3, 3, 5, 5]] * 3
    assert len(torch.cat(batches)["collector", "traj_ids"].unique()) == 18
    assert batches[0]["next", "truncated"].sum() == 2


def test_envs_take_turns_at_the_episodes_that_are_left_over():
    collector = RolloutCollector(counting_env(), episodes_per_batch=2)
    assert [lengths(collector.rollout()) for _ in range(3)] == [[2, 3], [2, 5], [3, 5]]


def test_a_single_env_plays_no_step_that_is_not_handed_out():
    collector = RolloutCollector(env := stock_env(), episodes_per_batch=2)
    first, second = collector.rollout(), collector.rollout()
    assert lengths(first) == lengths(second) == [3, 3]
    assert second["observation"][0, 0] == first["observation"][-1, 0] + 1
    assert len(env._env.actions) == 12


class ShortOrLong(Counting):
    def reset(self, **options):
        result = super().reset(**options)
        self.length = int(self.np_random.choice([1, 19]))
        return result


def test_the_mean_length_is_that_of_the_env_and_not_of_the_first_to_finish():
    env = GymVectorEnv(gym.vector.SyncVectorEnv([ShortOrLong] * 16))
    env.set_seed(0)
    collector = RolloutCollector(env, episodes_per_batch=16)
    found = [n for _ in range(40) for n in lengths(collector.rollout())]
    assert sum(found) / 640 == pytest.approx(10, abs=1.1)


def test_transforms_restart_with_each_batch_and_returns_need_no_critic():
    env = counting_env(FrameStack(2, dim=-1, in_keys=["observation"], out_keys=["stack"]))
    collector = RolloutCollector(env, episodes_per_batch=3)
    collector.rollout()
    batch = MonteCarloReturns(gamma=1)(collector.rollout())
    assert torch.equal(batch["stack"][:, 0], batch["stack"][:, 3])
    assert batch["advantage"].flatten().tolist() == [2, 1, 3, 2, 1, 5, 4, 3, 2, 1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"episodes_per_batch": 0},
        {"episodes_per_batch": 3, "frames_per_batch": 3},
        {"episodes_per_batch": 3, "compact": True},
    ],
)
def test_sizes_that_cannot_work_are_refused(options):
    with pytest.raises(ValueError, match="episodes_per_batch"):
        RolloutCollector(counting_env(), **options)
