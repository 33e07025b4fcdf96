import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import CatFrames, Compose, GrayScale, GymWrapper, ToTensorImage, TransformedEnv

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.transforms import CropResize, FrameDiff, FrameStack
from tests.counting import CountingPixels, counting_env, roll


def pixel_env(*transforms):
    return counting_env(*transforms, kind=CountingPixels)


def reds(stacks):
    return stacks[..., ::3, 0, 0].tolist()


@pytest.mark.parametrize(
    ("padding", "seen"),
    [
        ("repeat", [[1, 1, 1], [1, 1, 2], [11, 11, 11], [11, 11, 12]]),
        ("zeros", [[0, 0, 1], [0, 1, 2], [0, 0, 11], [0, 11, 12]]),
    ],
)
def test_a_stack_never_holds_an_earlier_episode_and_other_envs_go_on(padding, seen):
    batch = roll(pixel_env(CropResize(6), FrameStack(3, padding)), 4)
    assert reds(batch["pixels"][0]) == seen
    assert reds(batch["next", "pixels"][0, 1]) == [1, 2, 3]
    assert reds(batch["pixels"][2, 2:]) == [[1, 2, 3], [2, 3, 4]]


@pytest.mark.parametrize(("ours", "theirs"), [("repeat", "same"), ("zeros", "constant")])
@pytest.mark.parametrize("frames", [1, 4])
def test_stacks_equal_those_of_cat_frames(ours, theirs, frames):
    stock = CatFrames(frames, dim=-3, padding=theirs, in_keys=["pixels"])
    expected = roll(pixel_env(ToTensorImage(), stock), 12)
    batch = roll(pixel_env(ToTensorImage(), FrameStack(frames, ours)), 12)
    for key in ("pixels", ("next", "pixels")):
        assert torch.equal(batch[key], expected[key])


@pytest.mark.parametrize("padding", ["repeat", "zeros"])
def test_a_stack_rebuilt_from_replay_equals_the_one_the_policy_saw(padding):
    batch = roll(pixel_env(CropResize(6), FrameStack(3, padding, out_keys=["seen"])), 12)
    steps = batch.exclude("seen", ("next", "seen"))
    name_time = lambda sample: sample.refine_names(..., "time")  # noqa: E731
    buffer = ReplayBuffer(storage=LazyTensorStorage(3))
    buffer.append_transform(name_time).append_transform(FrameStack(3, padding))
    buffer.extend(steps)
    sample = buffer[torch.arange(3)]
    assert torch.equal(sample["pixels"], batch["seen"])
    assert torch.equal(sample["next", "pixels"], batch["next", "seen"])


@pytest.mark.parametrize("padding", ["repeat", "zeros"])
def test_sampled_slices_give_the_policys_stacks_after_their_lead_in_from_frames_stored_once(
    padding,
):
    stack = FrameStack(3, padding, out_keys=["seen"])
    env = counting_env(CropResize(6), stack, kind=CountingPixels, lengths=(3, 6, 9))
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(45, ndim=2),
        sampler=SliceSampler(slice_len=5, strict_length=False, output_layout="batch_time"),
        transform=FrameStack(3, padding),
        batch_size=200,
    )
    for batch in RolloutCollector(env, frames_per_batch=12, total_frames=72):
        buffer.extend(batch.exclude(("next", "pixels"), ("next", "seen")))
    sample = buffer.sample()
    real = sample["collector", "mask"] & (torch.arange(5) >= 2)
    assert real.sum() > 50
    assert torch.equal(sample["pixels"][real], sample["seen"][real])


def test_time_may_be_any_batch_dim_and_slices_may_be_joined_on_one():
    batch = roll(pixel_env(CropResize(6), FrameStack(3, out_keys=["seen"])), 12)
    time_first = FrameStack(3)(batch.transpose(0, 1))
    assert torch.equal(time_first["next", "pixels"], batch["next", "seen"].transpose(0, 1))
    joined = FrameStack(3)(batch[2][torch.tensor([0, 1, 2, 1, 2, 3])])
    assert reds(joined["pixels"][2:5]) == [[1, 2, 3], [2, 2, 2], [2, 2, 3]]


def test_shuffled_steps_are_not_stacked_even_if_their_dim_is_still_named_time():
    steps = roll(pixel_env(CropResize(6)), 12)[2][torch.randperm(12)]
    with pytest.raises(ValueError, match="as if shuffled"):
        FrameStack(3)(steps)
    steps.names = None
    with pytest.raises(ValueError, match='named "time"'):
        FrameStack(3)(steps)


@pytest.mark.parametrize("native", [False, True])
def test_a_stack_restarts_when_a_stock_env_resets_itself(native):
    makers = [lambda: CountingPixels(2), lambda: CountingPixels(5)]
    base = GymWrapper(SyncVectorEnv(makers, autoreset_mode="SameStep"), native_autoreset=native)
    key = {"in_keys": ["observation"]}
    env = TransformedEnv(base, Compose(CropResize(6, **key), FrameStack(2, **key)))
    stacks = roll(env, 4)["observation"]
    assert reds(stacks - stacks[:, :1, :1]) == [
        [[0, 0], [0, 1], [10, 10], [10, 11]],
        [[0, 0], [0, 1], [1, 2], [2, 3]],
    ]


def test_uint8_differences_do_not_wrap():
    stack = torch.tensor([0, 255, 0], dtype=torch.uint8).view(3, 1, 1)
    result = FrameDiff(3, scale=0.5)(stack)
    assert (result.flatten().tolist(), result.dtype) == ([-255.0, -127.5, 0.0], torch.float32)


@pytest.mark.parametrize("frames", [1, 2, 4, 8, 10])
def test_differences_of_every_order_equal_torch_diff(frames):
    stack = torch.randint(2, (2, frames, 3, 5, 5), dtype=torch.uint8) * 255
    orders = [stack.float().diff(n, dim=1)[:, -1] for n in reversed(range(frames))]
    assert torch.equal(FrameDiff(frames)(stack.flatten(1, 2)), torch.cat(orders, 1))


def cat_frames(count, dim=-3):
    return CatFrames(count, dim=dim, in_keys=["pixels"])


@pytest.mark.parametrize(
    ("chain", "channels"),
    [
        (lambda: [CropResize(6), FrameStack(2), FrameDiff(2, 1 / 255)], 3),
        (lambda: [ToTensorImage(), cat_frames(2), FrameDiff(2)], 3),
        (lambda: [ToTensorImage(), GrayScale(), FrameStack(2), FrameDiff(2)], 1),
        (
            lambda: [
                ToTensorImage(),
                CropResize(6, channels_first=True),
                cat_frames(2),
                FrameDiff(2),
            ],
            3,
        ),
        (
            lambda: [
                CropResize(6),
                ToTensorImage(shape_tolerant=True),
                FrameStack(2),
                FrameDiff(2),
            ],
            3,
        ),
        (lambda: [FrameStack(2, dim=-1), ToTensorImage(), FrameDiff(2)], 3),
        (lambda: [FrameStack(2, dim=-1), CropResize(6), FrameDiff(2, 1 / 255)], 3),
    ],
)
def test_mixed_chains_difference_frames_and_not_colours(chain, channels):
    env = pixel_env(*chain())
    env.check_env_specs(break_when_any_done="both")
    change = roll(env, 2)["next", "pixels"][:, :, :channels]
    torch.testing.assert_close(change, torch.full_like(change, 1 / 255), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda: [CropResize(6), FrameDiff(3)], "transforms before it give 1"),
        (lambda: [ToTensorImage(), FrameDiff(3)], "transforms before it give 1"),
        (lambda: [ToTensorImage(), cat_frames(4), FrameDiff(3)], "before it give 4"),
        (lambda: [cat_frames(3, dim=-1), FrameDiff(3)], "joined on dim -1"),
        (lambda: [FrameDiff(3)], "dim -3 is its height"),
        (lambda: [CropResize(6), ToTensorImage()], "already channels-first"),
        (lambda: [ToTensorImage(), CropResize(6)], "channels_first=True"),
        (lambda: [CropResize(6, channels_first=True)], "channels_first=False"),
        (lambda: [FrameStack(2), ToTensorImage()], "dim -3 is its height"),
        (lambda: [cat_frames(2), CropResize(6)], "mix the frames"),
        (lambda: [CropResize(6, grayscale=True), FrameStack(3), GrayScale()], "frames for colours"),
        (
            lambda: [
                ToTensorImage(),
                GrayScale(),
                FrameStack(3),
                CropResize(6, grayscale=True, channels_first=True),
            ],
            "mix the frames",
        ),
    ],
)
def test_chains_that_would_give_nonsense_are_refused(chain, message):
    with pytest.raises(ValueError, match=message):
        pixel_env(*chain()).reset()


def test_a_wrong_chain_is_refused_in_a_replay_buffer_too():
    data = TensorDict(pixels=torch.zeros(2, 12, 10, 3, dtype=torch.uint8), batch_size=[2])
    with pytest.raises(ValueError, match="before it give 1"):
        Compose(CropResize(6), FrameDiff(3))(data)
