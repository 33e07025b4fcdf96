import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from rlkit_plugins.functional import static_background
from rlkit_plugins.functional.static_background import Convolution, convolve_changes


def scene(count, height, width, sprites):
    images = torch.randint(256, (1, 2, height, width), dtype=torch.uint8).repeat(count, 1, 1, 1)
    for image in images:
        for _ in range(sprites):
            image[tuple(torch.randint(side, ()) for side in image.shape)] += 100
    return images


def test_windows_with_one_hash_are_not_merged(monkeypatch):
    images, layers = scene(9, 40, 40, 2), layers_of((4, 2), (3, 1))
    expected = convolve_changes(images, 0, layers)
    monkeypatch.setattr(static_background, "_HASH_BASE", 0)
    torch.testing.assert_close(convolve_changes(images, 0, layers), expected)


def layers_of(*shapes):
    channels, layers = 2, []
    for kernel, stride in shapes:
        weight = torch.randn(3, channels, kernel, kernel, dtype=torch.float64, requires_grad=True)
        layers.append(
            Convolution(weight, torch.randn(3, dtype=torch.float64, requires_grad=True), stride)
        )
        channels = 3
    return layers


@given(
    st.integers(1, 9),
    st.integers(60, 68),
    st.sampled_from([(8, 4), (4, 2), (4, 4), (3, 2), (2, 3), (5, 1)]),
    st.integers(0, 2),
    st.integers(0, 100),
)
def test_values_and_gradients_equal_dense_convolutions(count, width, first, sprites, seed):
    torch.manual_seed(seed)
    images, layers = scene(count, 61, width, sprites), layers_of(first, (4, 2), (3, 1))
    if seed % 2:
        layers[0].bias.data[1] = layers[1].bias.data[2] = -1e9  # These channels are dead.
    result = convolve_changes(images, 87, layers)
    expected = images.double() - 87
    for weight, bias, stride in layers:
        expected = F.conv2d(expected, weight, bias, stride).relu()
    torch.testing.assert_close(result, expected)
    parameters = [tensor for layer in layers for tensor in layer[:2]]
    direction = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, parameters, direction) for x in (result, expected))
    )


@pytest.mark.parametrize(("sprites", "applied"), [(0, True), (20, True), (3000, False)])
def test_it_declines_where_most_windows_have_changed(sprites, applied):
    result = convolve_changes(scene(9, 40, 40, sprites), 0, layers_of((4, 4), (6, 1)))
    assert (result is not None) == applied
