import pytest

from tests.recipes.folders import column, config, stored, summary

SHORT = ["eval.gif_steps=0", "eval.every=0", "eval.episodes=4", "device=cpu"]


def test_the_bare_command_solves_cartpole_and_logs_a_row_for_many_updates(rlkit):
    run = rlkit(*SHORT, command="a2c")
    assert summary(run)["eval_return"] >= 475
    steps = column(run, "step")
    assert steps[:2] == [2048, 4096] and steps[-1] == summary(run)["steps"]
    assert stored(run, "learner")["count"] == steps[-1] / 128
    assert set(stored(run, "learner")) == {"square", "count", "lr"}


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_continuous_actions_are_learned(rlkit, optimizer):
    task = ["env.id=tests.users_code:Target-v0", "env.options.action=box", "total_steps=12800"]
    run = rlkit(*task, *SHORT, f"optimizer={optimizer}", "lr=3e-3", command="a2c")
    assert summary(run)["eval_return"] > -1  # Standing still costs 8.


@pytest.mark.parametrize(
    ("command", "preset"),
    [
        ("a2c", "kung_fu"),
        ("a2c", "kung_fu_classic"),
        ("a2c", "atari"),
        ("ppo", "atari"),
        ("ppo", "pong_classic"),
    ],
)
def test_an_atari_preset_runs(rlkit, command, preset):
    tiny = ["env.num_envs=1", "env.options.max_num_frames_per_episode=80", "total_steps=40"]
    run = rlkit(f"preset={preset}", *tiny, *SHORT[:2], "eval.episodes=1", command=command)
    assert max(column(run, "episode_length")) <= 20
    starts = [config(run)["env"]["options"][x] for x in ("noop_max", "fire_reset", "maxpool")]
    assert any(starts) != preset.endswith("classic")


@pytest.mark.parametrize("command", ["a2c", "ppo"])
def test_the_mujoco_preset_takes_another_task(rlkit, command):
    run = rlkit("preset=mujoco", "env.id=Hopper-v5", "total_steps=100", *SHORT, command=command)
    assert config(run)["env"]["normalize_observation"]
    assert stored(run, "model")["action_head.log_std"].shape == (3,)
