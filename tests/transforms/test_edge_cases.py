"""Transforms on our own envs, and in the places where TorchRL could misuse them."""

import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import (
    Compose,
    FrameSkipTransform,
    GymWrapper,
    SerialEnv,
    TransformedEnv,
)

from rlkit_plugins import transforms as T
from rlkit_plugins.tensor_level import leaves
from tests.counting import Counting, CountingPixels, assert_same_batch, counting_env, roll

CASES = {
    "CropResize": (CountingPixels, "pixels", lambda **k: T.CropResize(6, grayscale=True, **k)),
    "FrameStack": (Counting, "observation", lambda **k: T.FrameStack(3, dim=-1, **k)),
    "FrameDiff": (Counting, "observation", lambda **k: T.FrameDiff(3, dim=-1, **k)),
    "NormalizeObservation": (Counting, "observation", T.NormalizeObservation),
    "ScaleReward": (Counting, "reward", lambda **k: T.ScaleReward(2, 1.5, **k)),
    "NormalizeReward": (Counting, "reward", lambda **k: T.NormalizeReward(0.9, **k)),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def stock_env(kind, length=3, truncates=False):
    return GymWrapper(kind(length, truncates), categorical_action_encoding=True)


def steady(env, steps=8):
    ones = lambda td: td.set("action", torch.ones(env.batch_size, dtype=torch.int64))  # noqa: E731
    return env.rollout(steps, ones, break_when_any_done=False)


def test_specs_hold_in_our_env_a_single_env_and_a_serial_env(case):
    kind, key, make = case
    serial = SerialEnv(2, [lambda: stock_env(kind, 2), lambda: stock_env(kind, 3)])
    for base in (counting_env(kind=kind), stock_env(kind), serial):
        TransformedEnv(base, make(in_keys=[key])).check_env_specs(break_when_any_done="both")


def test_our_env_and_a_serial_env_give_the_same_results(case):
    kind, key, make = case
    serial = SerialEnv(2, [lambda: stock_env(kind, 2), lambda: stock_env(kind, 3, True)])
    expected = steady(TransformedEnv(serial, make(in_keys=[key])))
    assert_same_batch(
        steady(counting_env(make(in_keys=[key]), kind=kind, lengths=(2, 3))), expected
    )


def stepped(case):
    kind, key, make = case
    batch = steady(counting_env(kind=kind, lengths=(9, 9)), 4)
    transform = make(in_keys=[key])
    transform.reset_tensors(leaves(batch[:, 0]))
    for time in range(3):
        transform.step_tensors(leaves(batch["next"][:, time]))
    return transform, batch["next"][:, 3]


@pytest.mark.parametrize("name", ["FrameStack", "NormalizeReward"])
def test_stepping_some_rows_leaves_the_state_of_the_others(name):
    transform, outcome = stepped(CASES[name])
    state = next(value for key, value in transform.named_buffers() if key.endswith("values"))
    before = state.clone()
    transform.step_tensors(leaves(outcome[1:]), rows=torch.tensor([1]))
    assert torch.equal(state[0], before[0])
    assert not torch.equal(state[1], before[1])


@pytest.mark.parametrize("name", ["CropResize", "FrameDiff", "NormalizeObservation"])
def test_a_replay_buffer_treats_next_like_the_present_and_keeps_its_contents(name):
    kind, key, _ = CASES[name]
    transform, _ = stepped(CASES[name])
    steps = roll(counting_env(kind=kind), 4).reshape(-1)
    buffer = ReplayBuffer(storage=LazyTensorStorage(12), transform=transform)
    buffer.extend(steps)
    for _ in range(2):
        sample = buffer[torch.arange(12)]
        assert torch.equal(sample[key], transform(steps[key]))
        assert torch.equal(sample["next", key], transform(steps["next", key]))


def test_naming_next_explicitly_does_not_apply_a_transform_twice():
    steps = roll(counting_env(), 2)
    result = T.FrameDiff(3, dim=-1, in_keys=["observation", ("next", "observation")])(steps.copy())
    expected = T.FrameDiff(3, dim=-1)(steps["next", "observation"])
    assert torch.equal(result["next", "observation"], expected)


@pytest.mark.parametrize("wrap", [lambda layer: layer, Compose])
def test_a_layer_refuses_to_overwrite_the_observation_in_a_stock_collector(wrap):
    act = TensorDictModule(lambda x: x.argmax(-1), ["observation"], ["action"])
    policy = TensorDictSequential(wrap(T.FrameDiff(3, dim=-1, in_keys=["observation"])), act)
    with pytest.raises(ValueError, match="overwrite the stored 'observation'"):
        next(iter(Collector(counting_env(), policy, frames_per_batch=6)))


def test_a_missing_key_names_the_keys_that_exist():
    with pytest.raises(ValueError, match=r"no 'pixels' among \['observation'.*Set in_keys"):
        TransformedEnv(counting_env(), Compose(T.CropResize(6))).reset()


@pytest.mark.parametrize(("name", "count"), [("NormalizeReward", 10), ("NormalizeObservation", 13)])
def test_the_padding_of_finished_envs_does_not_count_as_steps(name, count):
    serial = SerialEnv(3, [lambda n=n: stock_env(Counting, n) for n in (2, 3, 5)])
    env = TransformedEnv(serial, normalizer := CASES[name][2]())
    env.rollout(6, break_when_any_done=False, break_when_all_done=True)
    assert normalizer.moments[0].count == count


@pytest.mark.parametrize("name", ["FrameStack", "ScaleReward", "NormalizeObservation"])
def test_a_transform_that_must_see_every_step_is_refused_before_a_frame_skip(name):
    kind, key, make = CASES[name]
    with pytest.raises(ValueError, match="must come after FrameSkipTransform"):
        roll(
            TransformedEnv(stock_env(kind, 4), Compose(make(in_keys=[key]), FrameSkipTransform(2))),
            2,
        )


def test_the_raw_reward_after_a_frame_skip_sums_its_frames():
    env = TransformedEnv(stock_env(Counting, 4), Compose(FrameSkipTransform(2), T.ScaleReward(0.1)))
    assert roll(env, 2)["next", "raw_reward"].tolist() == [[2], [2]]
