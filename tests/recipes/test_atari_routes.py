"""A game is preprocessed alike by every id, with wrappers, and on workers."""

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule

from rlkit_plugins import runs
from rlkit_plugins.envs import AtariEnv, GymVectorEnv, make_env
from rlkit_plugins.training import PPOConfig, build_env, prepare
from tests.counting import roll
from tests.recipes.folders import TINY, config, summary

ALL = {"fire_reset": True, "maxpool": True, "life_loss": True, "repeat_action_probability": 0}
WRAPPER = "gymnasium.wrappers.RecordEpisodeStatistics"


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("Breakout", {"grayscale": True, "size": (84, 84)}),
        ("SpaceInvaders", {"actions": [1, 4, 5]}),
        # FIRE and 75 whole steps. The vector emulator pools other frames in a step that is cut.
        ("Pong", {"size": (60, 50), "max_num_frames_per_episode": 301}),
    ],
)
def test_the_single_game_gives_the_steps_of_the_vector_emulator(game, options):
    fast = make_env(f"ALE/{game}-v5", **ALL, **options)
    single = make_env(f"ALE/{game}-v5", vectorization_mode="sync", **ALL, **options)
    assert (type(fast), type(single)) == (AtariEnv, GymVectorEnv)
    expected = roll(fast, 300)
    actions = iter(expected["action"].unbind(1))
    policy = TensorDictModule(lambda: next(actions), [], ["action"])
    found = single.rollout(300, policy, break_when_any_done=False)
    for name in ("reward", "terminated", "truncated", "end-of-life"):
        assert found["next", name].float().equal(expected["next", name].float()), name
    assert (expected["next", "end-of-life"] | expected["next", "done"]).any()
    for key in ("pixels", ("next", "pixels")):
        assert (found[key].int() - expected[key].int()).abs().max() <= 1


def test_no_ops_vary_the_start_of_a_single_game():
    env = make_env("Pong-v4", 6, noop_max=30)
    env.set_seed(0)
    env.reset()
    frames = [x.unwrapped.ale.getEpisodeFrameNumber() for x in env.vector_env.envs]
    assert len(set(frames)) > 2 and max(frames) < 30


@pytest.mark.parametrize(
    ("id", "wrappers", "backend", "skips"),
    [
        ("Pong-v4", [], "none", {2, 3, 4}),
        ("PongNoFrameskip-v4", [WRAPPER], "none", {4}),
        ("ALE/Pong-v5", [], "process", {4}),
    ],
)
def test_every_route_has_the_usual_preprocessing(tmp_path, id, wrappers, backend, skips):
    settings = PPOConfig(run_dir=str(tmp_path), device="cpu")
    settings.env.id, settings.env.wrappers, settings.workers.backend = id, wrappers, backend
    env = build_env(settings := prepare(settings), 1)
    wanted = {"noop_max": 30, "fire_reset": True, "maxpool": True, "life_loss": True}
    assert settings.env.options.items() >= wanted.items() and settings.env.reward_clip == 1
    game, frames = env.base_env.vector_env.envs[0].unwrapped.ale, []
    steps = env.rollout(40, callback=lambda *_: frames.append(game.getEpisodeFrameNumber()))
    assert set(np.diff(frames)) == skips and ("next", "end-of-life") in steps
    assert (steps["pixels"].shape[2:], steps["pixels"].dtype) == ((4, 84, 84), torch.uint8)


@pytest.mark.parametrize(
    ("id", "wrapper", "arguments"),
    [
        ("PongNoFrameskip-v4", "AtariPreprocessing", {}),
        ("ALE/Pong-v5", "AtariPreprocessing", {}),
        ("ALE/Pong-v5", "AtariPreprocessing", {"frame_skip": 1}),
        ("ALE/Pong-v5", "MaxAndSkipObservation", {}),
    ],
)
def test_frames_are_skipped_once_where_a_wrapper_can_do_it(tmp_path, id, wrapper, arguments):
    settings = PPOConfig(run_dir=str(tmp_path), device="cpu")
    settings.env.id = id
    settings.env.wrappers = [{"_target_": f"gymnasium.wrappers.{wrapper}", **arguments}]
    env = build_env(settings := prepare(settings), 1)
    game, frames = env.base_env.vector_env.envs[0].unwrapped.ale, []
    steps = env.rollout(4, callback=lambda *_: frames.append(game.getEpisodeFrameNumber()))
    assert set(np.diff(frames)) == {4} and steps[settings.env.images[0]].shape[2:] == (4, 84, 84)
    assert ("noop_max" in settings.env.options) == (wrapper == "MaxAndSkipObservation")


@pytest.mark.parametrize("route", ["workers.backend=process", f"env.wrappers=[{WRAPPER}]"])
def test_the_pong_preset_runs_on_every_route(rlkit, route):
    short = ["env.options.max_num_frames_per_episode=400", "eval.final_episodes=2", "eval.every=0"]
    run = rlkit("preset=pong", *TINY, *short, "target_return=null", "eval.gif_steps=2", route)
    assert (run / "policy.gif").exists() and config(run)["env"]["options"]["maxpool"] is not None
    assert runs.evaluate(run, gif=False).eval_return == summary(run)["eval_return"]
    assert runs.export(run).exists()
