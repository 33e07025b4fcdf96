import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ListStorage, ReplayBuffer
from torchrl.envs import Compose, StepCounter, TransformedEnv

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import make_env
from rlkit_plugins.functional.statistics import merge_moments
from rlkit_plugins.transforms import (
    CropResize,
    FrameStack,
    NormalizeObservation,
    NormalizeReward,
    ScaleReward,
)
from tests.counting import CountingPixels, counting_env, roll
from tests.transforms import references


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


def test_a_normaliser_with_no_statistics_changes_nothing_and_says_so():
    with pytest.warns(UserWarning, match="counted no steps"):
        assert NormalizeObservation()(torch.full((2, 3), 50)).unique().tolist() == [50.0]


@given(
    st.lists(st.integers(1, 5), max_size=3),
    st.integers(1, 6),
    st.sampled_from([torch.float32, torch.float64, torch.uint8]),
    st.sampled_from([0.0, 1e5]),
)
def test_observations_of_any_shape_follow_the_float64_reference(shape, envs, dtype, offset):
    values = (torch.rand(envs, 7, *shape, dtype=torch.float64) * 200 + offset).to(dtype)
    normalizer, found = NormalizeObservation(), []
    normalizer.reset_tensors({"observation": values[:, 0]})
    for time in range(1, 7):
        normalizer.step_tensors(data := {"observation": values[:, time]})
        found.append(data["observation"])
    now, after, done = values[:, :-1].numpy(), values[:, 1:].numpy(), np.zeros((envs, 6), bool)
    expected = references.normalized_observations(now, after, done)[1]
    np.testing.assert_allclose(torch.stack(found, 1), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("id", "key", "steps"), [("Hopper-v5", "observation", 80), ("ALE/Asterix-v5", "pixels", 12)]
)
def test_real_observations_and_rewards_follow_the_float64_references(id, key, steps):
    chain = Compose(NormalizeObservation(in_keys=[key], out_keys=["normal"]), NormalizeReward(0.9))
    env = TransformedEnv(make_env(id, 3), chain)
    env.set_seed(0)
    batch = roll(env, steps)
    done = batch["next", "done"].squeeze(-1).numpy()
    now, after = references.normalized_observations(
        batch[key].numpy(), batch["next", key].numpy(), done
    )
    np.testing.assert_allclose(batch["normal"], now, atol=1e-5)
    np.testing.assert_allclose(batch["next", "normal"], after, atol=1e-5)
    _, rewards = references.normalized_rewards(None, batch["next", "raw_reward"].numpy(), done)
    np.testing.assert_allclose(batch["next", "reward"], rewards, atol=1e-5)


def test_a_buffers_normaliser_counts_what_the_transforms_before_it_will_give():
    normalizer = NormalizeObservation(in_keys=["pixels"])
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(9), transform=Compose(CropResize(5), normalizer)
    )
    buffer.extend(roll(counting_env(kind=CountingPixels, lengths=(9,)), 3)[0])
    assert normalizer.moments[0].mean.shape == (3, 5, 5)
    assert buffer[:]["pixels"][:, 0, 0, 0].tolist() == pytest.approx([-(1.5**0.5), 0, 1.5**0.5])
    normalizer.freeze()
    buffer.extend(roll(counting_env(kind=CountingPixels), 1)[:, 0])
    assert normalizer.moments[0].count == 3


def test_each_row_of_a_batch_with_no_ids_has_returns_of_its_own():
    normalizer = NormalizeReward(gamma=1.0)
    normalizer.update(roll(counting_env(lengths=(9, 9, 9)), 3))
    assert normalizer.moments[0].mean.item() == pytest.approx(2)


@pytest.mark.parametrize("write", [lambda steps: steps, list])
def test_a_normaliser_after_a_stack_counts_flat_batches_and_lists(write):
    normalizer = NormalizeObservation()
    chain = Compose(FrameStack(2, dim=-1, in_keys=["observation"]), normalizer)
    steps = roll(counting_env(lengths=(9, 9)), 4).reshape(-1)
    ReplayBuffer(storage=ListStorage(8), transform=chain).extend(write(steps))
    assert (normalizer.moments[0].count, normalizer.moments[0].mean.shape) == (8, (6,))


def test_returns_go_on_across_flat_writes_of_one_step_from_each_env():
    normalizer = NormalizeReward(gamma=0.5)
    buffer = ReplayBuffer(storage=LazyTensorStorage(8), transform=normalizer)
    for batch in RolloutCollector(counting_env(lengths=(2, 3)), frames_per_batch=2, total_frames=8):
        buffer.extend(batch.reshape(-1))
    returns = np.array([[1, 1.5, 1, 1.5], [1, 1.5, 1.75, 1]])
    assert normalizer.moments[0].variance.item() == pytest.approx(returns.var())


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
