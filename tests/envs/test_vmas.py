import copy
import logging
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import vmas
from torchrl import envs
from vmas.simulator.core import Box, World

from rlkit_plugins.capture import has_compiler
from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import FastVmasEnv, make_env
from rlkit_plugins.envs.vmas import tag
from rlkit_plugins.envs.vmas.physics import FastPhysics
from rlkit_plugins.envs.vmas.scenarios import bundled_scenarios, make_scenario
from rlkit_plugins.tensor_level import leaves
from rlkit_plugins.transforms import FrameStack
from tests.counting import NoHostReads, assert_same_batch, roll
from tests.scenarios import Hooked, Race

FIELDS = ("pos", "vel", "rot", "ang_vel")
DOCS = (Path(__file__).parents[2] / "docs" / "multi_agent.md").read_text("utf-8")
FAST = re.findall(r"`(\w+)`", re.search(r"take the fast step:(.*?)\.\s", DOCS, re.S)[1])


def seed_all(seed):
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


class SharedStream:
    """Lets both simulators draw the same numbers, from the global generators."""

    def __enter__(self):
        seed_all(7)

    def __exit__(self, *_):
        pass

    seed = seed_all


def assert_steps_like_vmas(scenario, steps=12, count=6, device="cpu", actions="grid", **options):
    """Step both from the same states, crowded together and then thrown at the walls."""
    ours_only = {
        name: options.pop(name) for name in ("compile_physics", "physics") if name in options
    }
    ours = FastVmasEnv(scenario, count, actions=actions, device=device, **ours_only, **options)
    continuous = actions == "continuous"
    theirs = vmas.make_env(make_scenario(scenario), count, device, continuous, **options)
    theirs_step, stream = type(theirs).step.__wrapped__, SharedStream()
    ours._stream = stream
    ours.reset()
    with stream:
        theirs._reset()
    generator = torch.Generator().manual_seed(0)
    names = [agent.name for agent in theirs.agents]
    for step in range(steps):
        for own, other in zip(ours.world.entities, theirs.world.entities, strict=True):
            if step % 4 == 1 and other.movable:
                other.state.pos = other.state.pos * (0.15 if step % 8 == 1 else 12)
                other.state.vel = torch.randn(count, 2, generator=generator).to(device)
                if scenario == "road_traffic":
                    other.state.pos, other.state.vel = own.state.pos, own.state.vel
            for name in FIELDS:
                setattr(own.state, name, getattr(other.state, name).clone())
        torch.manual_seed(step)
        action = ours.full_action_spec.rand()
        by_name = {
            n: action[g, "action"][:, i]
            for g, team in ours.group_map.items()
            for i, n in enumerate(team)
        }
        outcome = ours.step(action)["next"]
        with stream:
            seen, rewards, done, _ = theirs_step(theirs, [by_name[n].clone() for n in names])
        for own, other in zip(ours.world.entities, theirs.world.entities, strict=True):
            for name in FIELDS:
                pair = getattr(own.state, name), getattr(other.state, name)
                torch.testing.assert_close(*pair, atol=2e-4, rtol=1e-4)
        for group, team in ours.group_map.items():
            for place, index in enumerate(map(names.index, team)):
                found, expected = outcome[group][:, place], seen[index]
                observed = (
                    found["observation"].to_dict()
                    if isinstance(expected, dict)
                    else found["observation"]
                )
                torch.testing.assert_close(
                    observed, expected, atol=1e-3, rtol=1e-3, check_dtype=False
                )
                torch.testing.assert_close(
                    found["reward"].flatten(),
                    rewards[index].flatten().float(),
                    atol=2e-3,
                    rtol=1e-3,
                )
        assert torch.equal(outcome["terminated"].flatten(), done)
    return ours


@pytest.mark.parametrize("scenario", bundled_scenarios())
def test_each_bundled_scenario_steps_like_vmas_on_the_physics_that_the_docs_list(scenario):
    slow = scenario not in FAST or scenario == "road_traffic"
    env = assert_steps_like_vmas(scenario, *((2, 2) if slow else ()))
    assert env.physics == ("fast" if scenario in FAST else "vmas")
    assert env.render().shape == (400, 400, 3)


def test_the_docs_list_only_real_scenarios_and_all_of_mpe():
    assert set(vmas.mpe_scenarios) <= set(FAST) <= set(bundled_scenarios())


@pytest.mark.parametrize("actions", ["grid", "continuous"])
def test_hooks_scripts_limits_and_what_a_reset_changes_act_as_in_vmas(actions):
    scenario = "tests.scenarios:Hooked"
    if actions == "continuous":
        scenario = "simple_world_comm"
    assert assert_steps_like_vmas(scenario, 20, actions=actions).physics == "fast"


def test_many_envs_and_agents_are_stepped_in_parts_like_vmas(monkeypatch):
    monkeypatch.setattr("rlkit_plugins.envs.vmas.physics._PAIRS_AT_ONCE", 100)
    assert assert_steps_like_vmas(Hooked, 4, count=7).physics == "fast"
    assert assert_steps_like_vmas("simple_spread", 4, n_agents=12).physics == "fast"


@pytest.mark.skipif(not has_compiler(), reason="needs a C++ compiler")
def test_the_step_compiles_as_one_graph_that_follows_changed_properties():
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    assert assert_steps_like_vmas(Hooked, 6, compile_physics=True).physics == "fast"
    assert graphs["unique_graphs"] == before + 2  # One for moving and one for turning.


def test_the_step_reads_nothing_back_to_the_host():
    env = FastVmasEnv(Hooked, 3)
    env.rollout(2)
    physics = FastPhysics(env.world)
    physics._on_arrays = physics._on_host = False
    before = env.world.agents[0].state.pos
    actions = leaves(env.full_action_spec.rand())
    with NoHostReads():
        for group, decoder in env.group_actions.items():
            decoder.apply(actions[group, "action"])
        physics.step()
    assert not torch.equal(env.world.agents[0].state.pos, before)


class Windy(World):
    def step(self):
        super().step()
        self.agents[0].state.pos += 0.1


def test_a_world_that_is_not_covered_or_that_disagrees_falls_back_with_one_line(
    caplog, monkeypatch
):
    def lines():
        found = [
            record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING
        ]
        caplog.clear()
        return found

    assert assert_steps_like_vmas(Hooked, 2, world=Windy).physics == "vmas"
    assert lines() == ["Hooked runs on VMAS's own, slower physics: it has a World of its own."]
    assert (FastVmasEnv("simple_tag", physics="vmas").physics, lines()) == ("vmas", [])

    env = FastVmasEnv(Hooked, 2)
    env.world.landmarks[0]._shape = Box()
    env.rollout(3)
    assert (env.physics, len(lines())) == ("vmas", 1)

    monkeypatch.setattr(World, "_apply_gravity", lambda self, entity: None)
    assert FastVmasEnv(Hooked, 4).physics == "vmas"
    assert "trial step" in lines()[0]


@pytest.mark.parametrize("scenario", ["simple_tag", "simple_reference", "navigation"])
def test_the_layout_is_that_of_torchrls_vmas_env(scenario):
    ours, theirs = (
        make_env(f"vmas/{scenario}", 3),
        envs.VmasEnv(scenario, num_envs=3, continuous_actions=False),
    )
    assert ours.group_map == theirs.group_map
    batch, expected = roll(ours, 2), roll(theirs, 2)
    for key, value in expected.items(True):
        assert batch[key].shape == value.shape, key


@pytest.mark.parametrize("scenario", [Hooked, Race, "simple_speaker_listener"])
def test_specs_hold_and_our_collector_gives_what_the_env_does(scenario):
    def make():
        env = FastVmasEnv(scenario, 3, max_steps=4, seed=1, actions="axes")
        seen = [key for key in env.observation_keys if key[1] == "observation"]
        return env.append_transform(
            envs.Compose(FrameStack(2, dim=-1, in_keys=seen), envs.RewardSum())
        )

    def act(td):
        return td.update(make_actions.zero().apply(lambda x: x + 2))

    make_actions = make().full_action_spec
    collector = RolloutCollector(make(), act, frames_per_batch=27)
    assert collector.route == "tensor"
    batch, expected = (
        collector.rollout().exclude("collector"),
        make().rollout(9, act, break_when_any_done=False),
    )
    assert_same_batch(batch, expected)
    for group in make().group_map:
        assert batch["next", group].batch_size == expected["next", group].batch_size
    if scenario is not Race:
        make().check_env_specs(break_when_any_done="both")


def test_a_time_limit_truncates_an_end_terminates_and_a_reset_leaves_the_others_alone():
    env = FastVmasEnv(Race, 2, max_steps=7)
    right_and_still = torch.tensor([[6, 6], [0, 0]])
    batch = env.rollout(
        8, lambda td: td.set(("runner", "action"), right_and_still), break_when_any_done=False
    )
    outcome = batch["next"]
    assert outcome["terminated"].nonzero()[:, :2].tolist() == []
    assert outcome["truncated"].nonzero()[:, :2].tolist() == [[0, 6], [1, 6]]
    env = FastVmasEnv(Race, 2, max_steps=14)
    batch = env.rollout(
        16, lambda td: td.set(("runner", "action"), right_and_still), break_when_any_done=False
    )
    # From rest under a unit force, x passes 0.3 at the eleventh step.
    assert batch["next", "terminated"].nonzero()[:, :2].tolist() == [[0, 10]]
    assert batch["next", "truncated"].nonzero()[:, :2].tolist() == [[1, 13]]
    clock = (batch["runner", "observation"][:, :, 0, -1] * 10).round().tolist()
    assert clock == [[*range(11), *range(5)], [*range(14), 0, 1]]
    assert batch["next", "runner", "observation"][0, 10, 0, 0] > 0.3
    assert not batch["runner", "observation"][0, 11].any()


def test_each_instance_has_its_own_stream_and_leaves_the_global_ones_alone():
    def play(seed, between=list):
        seed_all(seed + 5)
        env = FastVmasEnv(Hooked, 2, max_steps=2, seed=seed, noise=0.1)
        still = env.full_action_spec.zero()
        between()
        batch = env.rollout(
            5, lambda td: (between(), td.update(still))[1], break_when_any_done=False
        )
        return batch["next", "chaser", "observation", "world"], (
            random.random(),
            np.random.rand(),
            torch.rand(1),
        )

    first, draws = play(0)
    assert torch.equal(play(0, lambda: FastVmasEnv("simple", seed=3).reset())[0], first)
    assert not torch.equal(play(1)[0], first)
    seed_all(5)
    assert draws == (random.random(), np.random.rand(), torch.rand(1))


def test_opponents_named_alike_are_apart_and_the_grouping_can_be_set():
    assert FastVmasEnv(Hooked).group_map == {
        "chaser": ["chaser1", "chaser2"],
        "prey": ["prey1"],
        "spinner": ["spinner"],
    }
    groups = {"b": ["agent_2", "agent_0"], "a": ["agent_1"]}
    regrouped, plain = (
        FastVmasEnv("simple_spread", 2, groups=g, seed=0).reset() for g in (groups, None)
    )
    assert torch.equal(regrouped["b", "observation"], plain["agents", "observation"][:, [2, 0]])


def test_five_actions_stay_or_push_along_one_axis_at_the_movement_rate():
    env = FastVmasEnv("simple_tag", 5, actions="axes", movement_rate=0.5)
    actions = env.full_action_spec.zero().set(("agent", "action"), torch.arange(5)[:, None])
    env.step(env.reset().update(actions))
    assert env.agents_of("agent")[0].action.u.tolist() == [[0, 0], [-2, 0], [2, 0], [0, -2], [0, 2]]


def test_scripted_chasers_push_at_the_prey_which_pushes_away_from_the_nearest():
    env = FastVmasEnv("simple_tag")
    for agent, position in zip(
        env.world.agents, [(-0.5, 0), (0.4, 0.4), (0.1, -0.9), (0, 0)], strict=True
    ):
        agent.set_pos(torch.tensor(position).float(), None)
    pushes = [
        env.group_actions[g].choices[tag.scripted_action(env, g)][0].tolist() for g in env.group_map
    ]
    assert pushes == [[[1, 0], [-1, -1], [0, 1]], [[1, 0]]]


def test_a_picture_has_each_sphere_where_it_is():
    env = FastVmasEnv("simple_tag", num_landmarks=0, num_adversaries=1)
    for agent, position in zip(env.world.agents, [(0.575, 0.575), (-0.575, 0.0)], strict=True):
        agent.set_pos(torch.tensor(position), None)
    image = env.render()
    assert (image[100, 300].argmax(), image[200, 100].argmax(), image[300, 300].min()) == (
        0,
        1,
        255,
    )


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("simple_tagg", {}, "Did you mean 'simple_tag'"),
        ("nowhere:Scenario", {}, "module 'nowhere', which is not found"),
        ("tests.scenarios:Hoked", {}, "not a VMAS scenario"),
        ("simple_tag", {"num_adversarys": 2}, "no option 'num_adversarys'"),
        ("simple_tag", {"actions": "five"}, "must be one of"),
        ("simple_spread", {"groups": {"a": ["agent_0"]}}, "exactly once"),
        ("simple_push", {"groups": {"all": ["adversary_0", "agent_0"]}}, "different sizes"),
    ],
)
def test_mistakes_are_named(id, options, message):
    with pytest.raises(ValueError, match=message):
        make_env(f"vmas/{id}", 2, **options)


@pytest.mark.parametrize(
    "action", [torch.zeros(3, 1).long(), torch.zeros(3, 3), torch.full((3, 3), -1)]
)
def test_a_wrong_action_is_never_broadcast_or_wrapped(action):
    with pytest.raises((ValueError, RuntimeError), match=r"the env takes|out of bounds"):
        FastVmasEnv("simple_spread", 3).step_tensors({("agents", "action"): action})


class Felt(Race):
    def reward(self, agent):
        return self.world.forces_dict[agent].norm(dim=1)


class Lopsided(Race):
    def make_world(self, batch_dim, device):
        world = super().make_world(batch_dim, device)
        world._x_semidim = torch.arange(1.0, batch_dim + 1)
        return world


def test_summed_forces_and_walls_for_each_env_come_from_vmas():
    felt, right = FastVmasEnv(Felt, 2), {("runner", "action"): torch.tensor([[6, 0], [7, 0]])}
    assert felt.step_tensors(right)["runner", "reward"][:, 0, 0].tolist() == pytest.approx(
        [1, 2**0.5]
    )
    assert (felt.physics, FastVmasEnv(Lopsided, 2).physics) == ("vmas", "vmas")
    world = FastVmasEnv(Race, 2).world
    with pytest.raises(ValueError, match='physics="vmas"'):
        world.forces_dict[world.agents[0]]


def test_a_deep_copy_goes_on_alone_and_a_scenario_serves_one_env():
    env = FastVmasEnv("simple_tag", 2)
    twin, actions = copy.deepcopy(env), env.full_action_spec.rand()
    assert_same_batch(twin.step(actions.clone()), env.step(actions))
    with pytest.raises(ValueError, match="has a world already"):
        FastVmasEnv(env.scenario, 2)
