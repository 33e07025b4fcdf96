import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.counting import Counting
from tests.recipes.folders import COUNTING, TINY, column, config, stored, summary


def test_the_bare_command_solves_cartpole_and_fills_its_folder(rlkit):
    (run,) = rlkit(run_dir=None).iterdir()
    assert summary(run)["eval_return"] >= 475
    assert (summary(run)["eval_episodes"], summary(run)["eval_actions"]) == (20, "sampled")
    assert column(run, "step")[-1] == summary(run)["steps"]
    assert "auto" not in config(run).values()
    assert Image.open(run / "curves.png").size == (1000, 650)
    assert Image.open(run / "policy.gif").n_frames > 20
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_the_pong_preset_runs_on_the_emulator(rlkit):
    short = ["env.options.max_num_frames_per_episode=200", "eval.gif_steps=30"]
    run = rlkit("preset=pong", *TINY, *short)
    assert summary(run)["eval_actions"] == "sampled, with no-op starts"
    assert max(column(run, "episode_length")) <= 50
    gif = Image.open(run / "policy.gif")
    assert gif.size == (320, 420) and gif.n_frames > 5


@pytest.mark.parametrize(
    ("env", "actions", "shared"),
    [
        ("Pendulum-v1", "greedy", False),
        ("FrozenLake-v1", "sampled", False),
        ("Blackjack-v1", "sampled", False),
        ("tests.users_code:Target-v0 env.options.observation=grey", "sampled", True),
    ],
)
def test_defaults_follow_the_envs_spaces_and_not_the_cartpole_preset(rlkit, env, actions, shared):
    saved = config(rlkit(*f"env.id={env}".split(), *TINY))
    assert (saved["eval"]["actions"], saved["network"]["shared"]) == (actions, shared)
    assert saved["gamma"] == 0.99


def test_logged_and_evaluated_returns_are_raw(rlkit):
    run = rlkit(
        COUNTING, *TINY, "env.options.reward=7", "env.reward_clip=1", "env.normalize_reward=true"
    )
    assert {
        *column(run, "episode_return"),
        *column(run, "eval_return"),
        summary(run)["eval_return"],
    } == {21}


def test_a_seed_repeats_a_run_whether_or_not_it_is_evaluated_on_the_way(rlkit):
    runs = [
        rlkit("env.id=Pendulum-v1", *TINY, *extra, run_dir=f"run{index}")
        for index, extra in enumerate([["seed=3"], ["seed=3", "eval.every=0"], ["seed=4"]])
    ]
    losses = [column(run, "loss_critic") for run in runs]
    assert losses[0] == losses[1] != losses[2]
    assert summary(runs[0])["eval_return"] == summary(runs[1])["eval_return"]


def test_schedules_the_kl_stop_and_the_target_return_apply(rlkit):
    run = rlkit(
        COUNTING,
        *TINY,
        "lr=0.004",
        "clip=0.4",
        "clip_end=0.5",
        "minibatch_size=16",
        "target_kl=1e-9",
    )
    assert column(run, "lr") == [0.004, 0.003, 0.002, 0.001]
    assert column(run, "clip") == [0.4, 0.35, 0.3, 0.25]
    assert column(run, "epochs") == [1] * 4
    assert summary(rlkit(COUNTING, *TINY, "target_return=3", run_dir="early"))["steps"] == 64
    later = rlkit(COUNTING, *TINY, "target_return=3", "eval.start=100", run_dir="later")
    assert summary(later)["steps"] == 128


def test_a_new_run_starts_from_the_weights_and_statistics_of_another(rlkit):
    first = rlkit("env.id=Pendulum-v1", *TINY, run_dir="first")
    second = rlkit(
        "env.id=Pendulum-v1", *TINY, "env.num_envs=4", "seed=1", "lr=0", "init_from=first"
    )
    np.testing.assert_equal(stored(second, "model"), stored(first, "model"))
    counts = [stored(run, "transforms")["transforms.0.moments.0.count"] for run in (first, second)]
    assert counts == [258, 258 + 260]


def test_a_saved_config_runs_again(rlkit):
    first = rlkit("env.id=Acrobot-v1", *TINY, "env.options.max_episode_steps=9", run_dir="first")
    second = rlkit("--config-path", str(first.resolve()), "--config-name", "config")
    assert column(second, "loss_critic") == column(first, "loss_critic")


def test_a_multirun_gives_each_run_its_folder(rlkit):
    runs = sorted(rlkit(COUNTING, *TINY, "--multirun", "seed=0,1").iterdir())
    assert [config(run)["seed"] for run in runs] == [0, 1]


@pytest.mark.parametrize("name", ["café run", "it's (a=b), [c]"])
def test_numbers_and_folders_may_be_typed_as_people_do(rlkit, name):
    assert summary(rlkit(COUNTING, *TINY, "total_steps=1.28e2", run_dir=name))["steps"] == 128


def test_an_env_with_no_time_limit_is_still_evaluated(rlkit):
    run = rlkit(COUNTING, *TINY, "env.options.length=1000000", "eval.max_steps=5")
    assert summary(run)["eval_return"] == 5


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("num_envs=4", "Did you mean env.num_envs"),
        ("preset=pnog", "Did you mean pong. The presets are atari, cartpole,"),
        ("env.id=Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("gamma=1.5", "gamma=1.5 must be from 0 to 1"),
        ("epochs=0", "epochs=0 must be positive"),
        ("device=cuda:99", "Use device=cpu"),
        ("precision=bf16", "no images"),
        ("init_from=nowhere", "neither a checkpoint"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_nothing_behind(rlkit, argument, message):
    with pytest.raises(SystemExit, match=message):
        rlkit(argument)
    assert not list(Path().iterdir())


def test_a_folder_in_use_is_never_overwritten(rlkit):
    before = (rlkit(COUNTING, *TINY) / "metrics.csv").read_bytes()
    with pytest.raises(SystemExit, match=r"another config.*seed=0 there and 1 here"):
        rlkit(COUNTING, *TINY, "seed=1")
    with pytest.raises(SystemExit, match="not empty"):
        rlkit(COUNTING, *TINY, run_dir=".")
    assert Path("run/metrics.csv").read_bytes() == before


def test_a_nan_from_the_env_stops_the_run_before_any_checkpoint(rlkit):
    with pytest.raises(SystemExit, match="NaN"):
        rlkit(COUNTING, *TINY, "env.options.reward=nan")
    assert not Path("run/checkpoints").exists()


def test_an_interrupt_keeps_a_checkpoint(rlkit, monkeypatch):
    step = Counting.step

    def interrupt(self, action):
        if len(self.actions) == 70:
            raise KeyboardInterrupt
        return step(self, action)

    monkeypatch.setattr(Counting, "step", interrupt)
    with pytest.raises(SystemExit, match="130"):
        rlkit(COUNTING, *TINY, "eval.every=0")
    assert stored(Path("run"), "learner")["count"] == 4


def test_the_recipe_runs_as_a_script_and_its_help_lists_presets_and_options():
    script = Path(__file__).parents[2] / "recipes" / "ppo.py"
    text = subprocess.run(
        [sys.executable, script, "--help"], capture_output=True, text=True, check=True
    ).stdout
    assert "pong" in text and "minibatch_size" in text


def test_a_checkpoint_of_another_network_is_refused(rlkit):
    rlkit(COUNTING, *TINY, run_dir="first")
    with pytest.raises(SystemExit, match=r"network\.activation=tanh, and this run relu"):
        rlkit(COUNTING, *TINY, "init_from=first", "network.activation=relu")


def test_a_game_on_the_single_emulator_is_still_clipped_and_played_with_sampled_actions(rlkit):
    run = rlkit("env.id=Pong-v4", *TINY, "env.options.max_episode_steps=1e1", "eval.every=0")
    assert (config(run)["env"]["reward_clip"], summary(run)["eval_actions"]) == (
        1,
        "sampled, with no-op starts",
    )


def test_channels_first_images_train(rlkit):
    assert summary(rlkit("env.id=tests.counting:ChannelsFirst-v0", *TINY))["eval_return"] == 3
