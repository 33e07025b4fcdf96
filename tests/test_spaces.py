"""Any nested space reaches the network whole, and any action lies in its space."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import make_env
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import NOT_FOR_SPECS
from rlkit_plugins.modules import MLP, ConvTrunk
from rlkit_plugins.spaces import reported
from rlkit_plugins.training import PPOConfig, build_env, build_model, prepare
from rlkit_plugins.training.inputs import keys_named
from rlkit_plugins.training.playing import freeze_normalizers

NAMES = ["x", "self", "_y", "reward", "a.b", "red/team", "$x_$", "next", "observation_self", "é"]
NAMES += ["shape", "names", "x.x"]


class Showing(gym.Env):
    """Shows the given observations in turn, one in each episode of one step."""

    def __init__(self, space, shown, action_space=None, first=0):
        self.observation_space, self.shown, self.count = space, shown, first
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count += 1
        return self.shown[(self.count - 1) % len(self.shown)], {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        return self.shown[0], 0.0, True, False, {}


gym.register("Showing-v0", Showing, disable_env_checker=True)


def pick(draw, choices):
    return choices[draw.integers(len(choices))]


def draw_array(draw, large):
    shapes = [(), (1,), (3,), (2, 3), (7, 7, 3), (2, 1, 2, 2)]
    shape = pick(draw, shapes + [(32, 40), (33, 32, 1), (5, 32, 36), (32, 32, 3)] * large)
    small = pick(draw, shapes[1:4])
    return pick(
        draw,
        [
            spaces.Discrete(int(draw.integers(2, 9)), start=int(draw.integers(-3, 3))),
            spaces.MultiDiscrete(draw.integers(2, 6, small), start=draw.integers(-2, 2, small)),
            spaces.MultiBinary(shape or 4),
            spaces.Box(0, pick(draw, [1, 2, 11, 100]), shape, np.uint8),
            spaces.Box(0, 255, small, np.uint8),
            spaces.Box(0, 65_535, shape, np.uint16),
            spaces.Box(-100, 100, shape, pick(draw, [np.int8, np.int32, np.int64])),
            spaces.Box(0, 1, shape, np.bool_),
            spaces.Box(-np.inf, np.inf, shape, pick(draw, [np.float32, np.float64])),
            spaces.Box(0, pick(draw, [1e-3, 1, 4000]), shape),
            spaces.Box(5, pick(draw, [35, np.inf]), shape),
        ],
    )


def draw_space(draw, depth=0, large=True):
    def parts(large):
        return [draw_space(draw, depth + 1, large) for _ in range(draw.integers(1, 4))]

    match draw.integers(4 if depth > 2 else 0, 7 if depth == 0 else 14):
        case 0 | 1 | 2:
            return spaces.Dict(
                dict(zip(draw.permutation(NAMES).tolist(), parts(large), strict=False))
            )
        case 3:
            return spaces.Tuple(parts(large))
        case 4:
            return spaces.OneOf(parts(large=False))
        case 5 if depth < 2:
            return pick(
                draw,
                [
                    spaces.Sequence(draw_array(draw, large=False), stack=bool(draw.integers(2))),
                    spaces.Graph(spaces.Box(-1, 1, (2,)), pick(draw, [None, spaces.Discrete(3)])),
                ],
            )
        case 6 if depth:
            return spaces.Text(12, charset="ab .")
    return draw_array(draw, large)


def changed(draw, space, value):
    """Return a copy in which one number, or one text, choice, list or graph, is drawn anew."""
    if isinstance(space, spaces.Dict):
        name = pick(draw, list(space.keys()))
        return {**value, name: changed(draw, space[name], value[name])}
    if isinstance(space, spaces.Tuple):
        at = draw.integers(len(space))
        return (*value[:at], changed(draw, space[at], value[at]), *value[at + 1 :])
    if not (isinstance(value, np.ndarray) and space.shape):
        return space.sample()
    value, at = copy.copy(value), draw.integers(value.size)
    value.flat[at] = space.sample().flat[at]
    return value


def assembled(tmp_path, **options):
    config = PPOConfig(run_dir=str(tmp_path), device="cpu", rollout_length=4, compile=False)
    config.env.id, config.env.num_envs, config.env.options = "Showing-v0", 1, options
    config.network.hidden, config.precision = [4], "fp32"
    env = build_env(config := prepare(config))
    return config, env, build_model(config, env)


@pytest.mark.parametrize("seed", range(80))
def test_observations_that_differ_reach_the_network_as_different_inputs(tmp_path, seed):
    draw = np.random.default_rng(seed)
    (space := draw_space(draw)).seed(seed)
    firsts = [space.sample() for _ in range(12)]
    shown = [x for first in firsts for x in (first, changed(draw, space, first))]
    config, env, model = assembled(tmp_path, space=space, shown=shown)
    assert config.env.images == []
    collector = RolloutCollector(env, frames_per_batch=len(shown))
    collector.rollout()
    freeze_normalizers(env)
    batch, inputs = collector.rollout()[0], []
    for module in model.trunk.modules():
        if isinstance(module, MLP | ConvTrunk):
            module.register_forward_pre_hook(lambda _, given: inputs.append(given[0].flatten(1)))
    model.policy(batch)
    seen = torch.cat([x.double() for x in inputs], 1)
    differ = [not data_equivalence(*shown[i : i + 2], exact=True) for i in range(0, 24, 2)]
    assert any(differ) and (seen[::2] != seen[1::2]).any(1).tolist() == differ
    assert seen.abs().max() < 100


def test_entries_with_awkward_names_sizes_and_scales_all_reach_the_network(tmp_path):
    box = spaces.Box(-np.inf, np.inf, (1,))
    flat = dict.fromkeys([*NOT_FOR_SPECS, "a.b"], box)
    space = spaces.Dict({**flat, "a": spaces.Dict(b=box), "empty": spaces.Box(0, 1, (0,))})
    shown = [{**dict.fromkeys(flat, (x,)), "a": {"b": (x,)}, "empty": ()} for x in (1e-8, 2e-8)]
    config, env, _ = assembled(tmp_path, space=space, shown=shown)
    keys = set(keys_named(env, config.network.inputs, ""))
    batch = RolloutCollector(env, frames_per_batch=20).rollout()[0]
    assert len(keys) == len(flat) + 1
    assert all((batch[key][-1] - batch[key][-2]).abs() > 1 for key in keys)


@pytest.mark.parametrize("seed", range(40))
def test_every_action_lies_in_its_space(tmp_path, seed):
    space = draw_array(np.random.default_rng(seed), large=False)
    _, env, model = assembled(tmp_path, space=spaces.Discrete(2), shown=[0, 1], action_space=space)
    for parameter in model.action_head.parameters():
        torch.nn.init.normal_(parameter, std=2)
    actions = RolloutCollector(env, model.policy, frames_per_batch=60).rollout()["action"]
    assert actions.shape[:2] == (1, 60)  # The env has checked each of them.


@pytest.mark.parametrize(
    ("space", "value", "named"),
    [
        (spaces.Discrete(10), 11, r"the value 11, .* Discrete\(10\)"),
        (spaces.Discrete(10, start=1), 0, "the value 0"),
        (spaces.Dict(hand=spaces.MultiDiscrete([3, 5])), {"hand": [3, 0]}, r"'hand' .* \[3, 0\]"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \[3, 2\], but it needs \[2, 3\]"),
        (spaces.Discrete(3), 0.5, "the value 0.5"),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), np.full((4, 4, 3), 0.25), "the value 0.25"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([1, 300]), "the value 300"),
        (spaces.Sequence(spaces.Discrete(2)), (0,) * 65, "65 items"),
        (spaces.Sequence(spaces.Discrete(2)), (0, -1), "the value -1"),
    ],
)
def test_a_value_that_would_be_misread_is_an_error_that_names_it(space, value, named):
    with pytest.raises(UsageError, match=named):
        make_env("Showing-v0", 2, space=space, shown=[value]).reset()


def test_a_success_that_is_not_a_number_is_named():
    with pytest.raises(UsageError, match="is 'yes', not a number"):
        reported({"is_success": "yes"}, "is_success")


@pytest.mark.parametrize("value", [0.5, [0.5], np.full((1, 1), 0.5), torch.tensor([0.5])])
def test_a_value_may_have_more_or_fewer_dims_of_size_one(value):
    env = make_env("Showing-v0", 2, space=spaces.Box(0, 1, (1,)), shown=[value])
    assert env.reset()["observation"].tolist() == [[0.5], [0.5]]
