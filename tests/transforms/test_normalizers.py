import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import StepCounter

from rlkit_plugins.functional.statistics import merge_moments
from rlkit_plugins.transforms import NormalizeObservation, NormalizeReward, ScaleReward
from tests.counting import counting_env, roll


def test_each_real_observation_counts_once_across_partial_resets():
    normalizer = NormalizeObservation(out_keys=["normal"])
    batch = roll(counting_env(normalizer), 7)
    first = batch["observation"][batch["observation"][..., 1] == 0]
    seen = torch.cat([first, batch["next", "observation"].flatten(0, 1)]).double()
    moments = normalizer.moments[0]
    assert moments.count == len(seen) == 21 + 4 + 3 + 2
    torch.testing.assert_close(moments.mean, seen.mean(0))
    torch.testing.assert_close(moments.variance, seen.var(0, correction=0))
    expected = (batch["next", "observation"][:, -1] - seen.mean(0)) / seen.std(0, correction=0)
    torch.testing.assert_close(batch["next", "normal"][:, -1], expected.float())


def test_the_return_restarts_with_each_episode_of_its_own_env_only():
    normalizer = NormalizeReward(gamma=0.5, clip=None)
    batch = roll(counting_env(normalizer, lengths=(2, 3)), 4)
    returns = np.array([[1, 1.5, 1, 1.5], [1, 1.5, 1.75, 1]])
    assert normalizer.moments[0].count == 8
    for time in (1, 2, 3):
        expected = 1 / returns[:, : time + 1].std()
        assert batch["next", "reward"][:, time, 0].tolist() == pytest.approx([expected] * 2)


def test_the_return_restarts_when_a_later_transform_truncates():
    normalizer = NormalizeReward(gamma=1.0)
    roll(counting_env(normalizer, StepCounter(2), lengths=(9,)), 6)
    assert normalizer.moments[0].mean.item() == pytest.approx(1.5)


def test_statistics_still_move_and_stay_accurate_after_a_billion_samples():
    state = torch.tensor(10**9), torch.tensor([1e4], dtype=torch.float64), torch.ones(1).double()
    for _ in range(1000):
        state = merge_moments(*state, torch.full((8, 1), 1e4 + 1))
    share = 8000 / (10**9 + 8000)
    assert state[0] == 10**9 + 8000
    assert state[1].item() - 1e4 == pytest.approx(share, rel=1e-3)
    assert state[2].item() == pytest.approx((1 - share) + share * (1 - share), abs=1e-11)


@pytest.mark.parametrize("make", [NormalizeObservation, lambda: NormalizeReward(0.9)])
def test_a_frozen_normaliser_keeps_its_statistics_until_it_is_unfrozen(make):
    env = counting_env(normalizer := make())
    roll(env, 5)
    before = {k: v.clone() for k, v in normalizer.moments.state_dict().items()}
    normalizer.freeze()
    roll(env, 5)
    torch.testing.assert_close(dict(normalizer.moments.state_dict()), before)
    normalizer.unfreeze()
    roll(env, 5)
    assert normalizer.moments[0].count > before["0.count"]


def test_an_outlier_is_clipped_and_stored_data_does_not_count():
    roll(counting_env(normalizer := NormalizeObservation(clip=5)), 9)
    count = normalizer.moments[0].count.item()
    assert normalizer(torch.tensor([1e6, -1e6, 1e6])).tolist() == [5, -5, 5]
    assert normalizer.moments[0].count == count


def test_a_normaliser_with_no_statistics_says_so():
    with pytest.raises(ValueError, match="no statistics"):
        NormalizeObservation()(torch.ones(2, 3))


def test_rewards_are_scaled_then_clipped_and_the_envs_own_is_kept_through_a_chain():
    env = counting_env(ScaleReward(0.1, clip=2), ScaleReward(3), reward=50.0)
    outcome = roll(env, 4)["next"]
    assert outcome["reward"].unique().tolist() == [6]
    assert outcome["raw_reward"].unique().tolist() == [50]
    assert env.reward_key == "reward"


def test_a_reward_transform_on_stored_data_changes_next_and_keeps_the_raw_reward():
    data = TensorDict({("next", "reward"): torch.tensor([[-4.0], [4.0]])}, [2])
    outcome = ScaleReward(clip=(0, 1))(data)["next"]
    assert outcome["reward"].tolist() == [[0], [1]]
    assert outcome["raw_reward"].tolist() == [[-4], [4]]
    with pytest.raises(ValueError, match="there is no 'reward'"):
        ScaleReward()(TensorDict(observation=torch.ones(2)))
