import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.space_features import text_features
from rlkit_plugins.training import PPOConfig, build_env, prepare
from tests.test_spaces import assembled

GRID = "a grid at its own size, {}, the last 4 stacked, convolved"
GREY = "a picture, grey, 84×84, the last 4 stacked, convolved"


def box(high, shape, dtype=np.float32, low=0):
    return spaces.Box(low, high, shape, dtype)


@pytest.mark.parametrize(
    ("space", "becomes"),
    [
        (box(255, (96, 96, 3), np.uint8), GREY),
        (box(255, (3, 64, 48), np.uint8), GREY),
        (box(255, (64, 64), np.uint8), GREY),
        (box(255, (7, 7, 3), np.uint8), "a vector, centred and scaled"),
        (box(2, (5, 5), np.uint8), "a vector with a flag for each code, centred and scaled"),
        (box(255, (5, 5), np.uint8), "a vector, centred and scaled"),
        (box(10_000, (1,), np.int32), "a vector, centred and scaled"),
        (box(1, (32, 32, 1), np.uint8), GRID.format("centred and scaled")),
        (box(255, (40, 40, 12), np.uint8), GRID.format("centred and scaled")),
        (box(4000, (48, 48, 1), np.uint16), GRID.format("centred and scaled")),
        (box(1, (64, 64, 3)), GRID.format("normalised")),
        (spaces.MultiBinary([32, 32, 6]), GRID.format("0 or 1")),
        (box(np.inf, (32, 40), low=-np.inf), "a vector, normalised"),
        (spaces.Discrete(500), "a vector, one-hot"),
        (spaces.Text(20), "a vector, normalised"),
    ],
)
def test_the_first_lines_say_what_an_observation_becomes(tmp_path, capsys, space, becomes):
    space.seed(0)
    assembled(tmp_path, space=space, shown=[space.sample()])
    assert capsys.readouterr().out.splitlines()[0].endswith(f"→ {becomes}")


def test_codes_that_are_declared_as_bytes_are_not_made_grey(tmp_path):
    codes = np.random.default_rng(0).integers(0, 11, (40, 40, 3), np.uint8)
    config, env, _ = assembled(tmp_path, space=box(255, codes.shape, np.uint8), shown=[codes])
    assert config.env.grids == ["pixels"] and env.reset()["pixels"].shape == (1, 12, 40, 40)


@pytest.mark.parametrize(("shape", "codes"), [((32, 32), [46, 62, 64]), ((40, 40, 3), [0, 1, 2])])
def test_codes_are_known_after_a_blank_frame_and_in_a_map_of_characters(tmp_path, shape, codes):
    frame = np.random.default_rng(0).choice(codes, shape).astype(np.uint8)
    space, shown = box(255, shape, np.uint8), [frame, 0 * frame]
    assert assembled(tmp_path, space=space, shown=shown, first=1)[0].env.images == []


@pytest.mark.parametrize("shape", [(32, 35), (40, 42), (47, 64)])
def test_every_cell_of_a_grid_reaches_the_features(tmp_path, shape):
    _, env, model = assembled(tmp_path, space=box(1, shape), shown=[np.zeros(shape, np.float32)])
    grids = torch.randn(8, *env.observation_spec_unbatched["observation"].shape, requires_grad=True)
    model.trunk(grids).sum().backward()
    assert grids.grad.abs().sum((0, 1)).all()


@pytest.mark.parametrize(
    ("low", "high", "later", "places"), [(-1, 1, -1, [2, 7]), (0, 255, 200, [19])]
)
def test_a_board_has_its_numbers_and_a_flag_for_each_code(tmp_path, low, high, later, places):
    shown = [np.array([[x, 1]]) for x in (0, later)]
    _, env, _ = assembled(tmp_path, space=box(high, (1, 2), np.int64, low), shown=shown)
    flagged = env.transform[0](TensorDict(observation=torch.tensor(shown[1])))["observation"]
    # The two numbers, and then each cell's flags. 200 has none.
    expected = torch.zeros(2 + 2 * min(16, high - low + 1))
    expected[0], expected[1] = later, 1
    expected[places] = 1
    assert flagged.equal(expected)


def test_large_integers_are_centred_and_scaled(tmp_path):
    shown = [np.array([n], np.int32) for n in (4000, 6000)]
    _, env, _ = assembled(tmp_path, space=box(10_000, (1,), np.int32), shown=shown)
    seen = RolloutCollector(env, frames_per_batch=400).rollout()["observation"]
    assert seen[0, -1] - seen[0, -2] == pytest.approx(2, rel=0.2) and seen[0, -2:].abs().max() < 2


def test_vectors_are_stacked_within_an_episode(tmp_path):
    config = PPOConfig(run_dir=str(tmp_path), device="cpu")
    config.env.id, config.env.frames = "tests.counting:Counting-v0", 2
    config.env.num_envs, config.env.normalize_observation = 1, False
    seen = RolloutCollector(build_env(prepare(config)), frames_per_batch=5).rollout()["observation"]
    assert seen[0, :, [1, 4]].tolist() == [[0, 0], [0, 1], [1, 2], [0, 0], [0, 1]]


def test_texts_that_share_words_are_more_alike():
    red, blue, other = map(text_features, ["go to the red ball", "go to the blue ball", "wait"])
    assert 0 < np.linalg.norm(red - blue) < np.linalg.norm(red - other)


@pytest.mark.parametrize(
    ("low", "high", "middle", "deviation"),
    [
        ([5, -2000], [35, 2000], [20, 0], [15, 2000]),
        ([0, -np.inf], [np.inf, np.inf], [1, 0], [1, 1]),
        ([0, 3], [1e-3, 3], [5e-4, 3], [5e-4, 1]),
    ],
)
def test_a_policy_starts_in_the_scale_of_its_bounds(tmp_path, low, high, middle, deviation):
    space = spaces.Box(np.float32(low), np.float32(high))
    _, env, model = assembled(tmp_path, space=spaces.Discrete(2), shown=[0], action_space=space)
    actions = RolloutCollector(env, model.policy, frames_per_batch=2000).rollout()["action"][0]
    standard = (actions - torch.tensor(middle)) / torch.tensor(deviation)
    assert standard.mean(0).abs().max() < 0.1 and (standard.std(0) - 1).abs().max() < 0.1
