import copy

import pytest
import torch
from torch.nn import functional as F
from torchrl.data import Categorical, OneHot, Unbounded

from rlkit_plugins.envs import make_env
from rlkit_plugins.modules import MLP, ActorCritic, ConvTrunk, VectorTrunk
from rlkit_plugins.transforms import FrameDiff
from tests.counting import counting_env, small_model

PIXELS = torch.randint(
    256, (2, 3, 6, 20, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)


def trunk(**options):
    torch.manual_seed(0)
    return ConvTrunk(
        (6, 20, 16), [(4, 4, 2)], [8], scale=1 / 64, offset=87, diff_frames=3, **options
    )


def test_differences_folded_into_the_weights_equal_a_frame_diff_layer():
    network = trunk()
    layer = network.convolutions[0]
    images = FrameDiff(3, scale=1 / 64)(PIXELS.flatten(0, 1).float() - 87)
    features = F.conv2d(images, layer.weight, layer.bias, 2).relu()
    expected = network.mlp(features.permute(0, 2, 3, 1).flatten(1)).view(2, 3, 8)
    result = network(PIXELS)
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    ours, theirs = (torch.autograd.grad(x.sum(), layer.weight) for x in (result, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_bf16_stays_close_and_returns_float32():
    torch.testing.assert_close(trunk(bf16=True)(PIXELS), trunk()(PIXELS), atol=0.15, rtol=0.05)


def test_images_too_small_for_the_kernels_are_refused():
    with pytest.raises(ValueError, match="down to 2×2 when they reach a 4×4"):
        ConvTrunk((4, 12, 12))


def test_discrete_observations_become_one_hot_beside_flattened_ones():
    network = VectorTrunk([Categorical(3), Unbounded((1, 2))], hidden=[])
    result = network(torch.tensor([2]), torch.tensor([[[5.0, 6.0]]]))
    assert result.tolist() == [[0, 0, 1, 5, 6]]


@pytest.mark.parametrize("shared", [True, False])
def test_the_state_holds_each_layer_once_and_a_copy_acts_with_its_own(shared):
    model = small_model(counting_env(), shared)
    assert len(model.state_dict()) == (6 if shared else 8)
    twin = copy.deepcopy(model)
    assert set(twin.actor.parameters()) | set(twin.critic.parameters()) == set(twin.parameters())


def test_an_unsupported_action_space_is_named():
    with pytest.raises(ValueError, match="not OneHot"):
        ActorCritic(MLP([2, 4]), 4, OneHot(3))


@pytest.mark.parametrize("bf16", [False, True])
def test_real_frames_give_the_same_features_in_one_batch_singly_and_under_vmap(bf16):
    env = make_env("ALE/Pong-v5", grayscale=True, size=(84, 84))
    frames = env.rollout(48)["pixels"][0].movedim(-1, 1)
    network = ConvTrunk((1, 84, 84), bf16=bf16)
    expected = torch.stack([network(frame) for frame in frames])
    tolerance = {"atol": 0.03, "rtol": 0.03} if bf16 else {}
    torch.testing.assert_close(network(frames), expected, **tolerance)
    if not bf16:
        torch.testing.assert_close(
            torch.vmap(network)(frames.unflatten(0, (2, 24))).flatten(0, 1), expected
        )


@pytest.mark.parametrize("count", [1, 5, 48])
def test_leaving_out_dead_units_keeps_the_dense_values_and_gradients(count):
    env = make_env("ALE/Pong-v5", grayscale=True, size=(84, 84))
    frames = env.rollout(48)["pixels"][0, -count:].movedim(-1, 1)
    network = ConvTrunk((1, 84, 84), hidden=(512, 512))
    expected = frames / 255
    for layer in network.convolutions:
        expected = layer(expected).relu()
    assert 0.1 < (expected.amax(0) == 0).float().mean() < 0.9
    expected = network.mlp(expected.permute(0, 2, 3, 1).flatten(1))
    result, direction = network(frames), torch.randn(count, 512)
    torch.testing.assert_close(result, expected)
    gradients = [
        torch.autograd.grad(x, [*network.parameters()], direction) for x in (result, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_wide_layers_hook_runs_and_an_empty_batch_gives_no_rows():
    network, pixels = ConvTrunk((1, 84, 84)), torch.zeros(2, 1, 84, 84, dtype=torch.uint8)
    assert network(pixels[:0]).shape == (0, 512)
    network.mlp[0].register_forward_hook(lambda *x: torch.ones_like(x[-1]))
    assert network(pixels).eq(1).all()
