import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlkit_plugins.envs import make_env
from rlkit_plugins.transforms import CropResize
from tests.transforms import references


def pillow(image, *settings):
    return torch.from_numpy(references.pillow(image.numpy(), *settings))


def assert_within_two_levels(ours, expected):
    assert (ours.shape, ours.dtype) == (expected.shape, torch.uint8)
    assert (ours.int() - expected.int()).abs().max() <= 2


sides = st.integers(7, 130)


@given(
    st.tuples(sides, sides),
    st.tuples(sides, sides),
    st.tuples(*[st.integers(0, 3)] * 4),
    st.booleans(),
)
def test_noise_of_any_shape_is_within_two_levels_of_pillow(shape, size, crop, grayscale):
    image = torch.randint(256, (*shape, 3), dtype=torch.uint8)
    ours = CropResize(size, crop, grayscale)(image)
    assert_within_two_levels(ours, pillow(image, size, crop, grayscale))


@pytest.mark.parametrize("grayscale", [False, True])
@pytest.mark.parametrize("game", ["KungFuMaster", "MsPacman"])
def test_real_frames_are_within_two_levels_of_pillow(game, grayscale):
    frames = make_env(f"ALE/{game}-v5").rollout(100)["pixels"][0]
    for size, crop in [((42, 42), (60, 30, 5, 0)), ((84, 84), (0, 0, 0, 0))]:
        ours = CropResize(size, crop, grayscale)(frames)
        assert_within_two_levels(ours, pillow(frames, size, crop, grayscale))


def test_float_channels_first_input_gives_the_same_picture():
    images = torch.randint(256, (2, 5, 30, 20, 3), dtype=torch.uint8)
    floats = CropResize((8, 9), grayscale=True, channels_first=True)(images.movedim(-1, -3) / 255)
    assert floats.dtype == torch.float32
    assert (floats * 255 - CropResize((8, 9), grayscale=True)(images)).abs().max() <= 2


def test_the_result_never_shares_memory_with_the_input():
    image = torch.ones(6, 6, 1, dtype=torch.uint8)
    CropResize(6)(image).zero_()
    assert image.all()


def test_a_crop_that_leaves_nothing_names_the_rows():
    with pytest.raises(ValueError, match="trims 220 rows, but 'pixels' has 210"):
        CropResize(84, (120, 100, 0, 0))(torch.zeros(210, 160, 3, dtype=torch.uint8))


@pytest.mark.parametrize(
    "arguments", [(0,), ((4, 4, 4),), ((4.5, 4),), (4, (1, 1)), (4, (-1, 0, 0, 0))]
)
def test_bad_sizes_are_refused_at_once(arguments):
    with pytest.raises(ValueError, match=r"CropResize: (size|crop)="):
        CropResize(*arguments)
