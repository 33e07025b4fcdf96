"""Mistakes end in one clear message, and a user's own exception in its traceback."""

import importlib.util
import sys
from pathlib import Path

import pytest

from rlkit_plugins.training import memory
from tests.recipes.folders import COUNTING, SMALL_RUNS, TINY, column, config, stored, summary

OWN_ENV = """
import gymnasium as gym, numpy as np
class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2)
    def __init__(self, bad=None, odd=False):
        self.bad, self.steps = bad, 0
        if odd:
            self.observation_space = gym.Space()
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        self.steps += 1
        bad = self.bad if self.steps == 40 else None
        if bad == "raise":
            raise FloatingPointError("the walker tripped")
        seen = np.full(1, np.nan if bad == "observation" else 1, np.float32)
        return seen, np.inf if bad == "reward" else 1.0, self.steps % 5 == 0, False, {}
gym.register("Walk-v0", Walk)
"""


@pytest.fixture
def walk(rlkit):
    Path("walking.py").write_text(OWN_ENV)
    importlib.invalidate_caches()
    return lambda *more: rlkit("env.id=walking:Walk-v0", *TINY, "eval.every=0", *more)


@pytest.mark.parametrize(
    ("recipe", "arguments", "message"),
    [
        ("ppo", "env.id=PongDeterministic-v4", "Use ALE/Pong-v5 with repeat_action_probability=0"),
        ("a2c", "epochs=3", "no option 'epochs'"),
        ("a2c", "env.num_env=3", "Did you mean env.num_envs"),
        ("ppo", "epochs=many", "epochs=many must be of type int"),
        ("ppo", "total_steps=1.5", "total_steps=1.5 must be of type int"),
        ("ppo", "env.options.wrappers=[]", "Use env.wrappers"),
        ("ppo", "pong", "preset=pong"),
        ("ppo", "loggers=[neptune]", "tensorboard and wandb"),
        ("ppo", "config=nowhere.yaml", "Cannot read nowhere.yaml"),
        ("ppo", "rollout_length=1e12", "batch of 16,000,000,000,000 steps.*Lower env.num_envs"),
        ("a2c", "preset=atari env.num_envs=1e6", "GiB of memory"),
        ("ppo", "eval.episodes=1e8", "at most 10,000"),
        ("ppo", "eval.final_episodes=1e9", "at most 1,000,000"),
        ("ppo", "network.hidden=[1000000,1000000]", "the limit is 200,000,000"),
        ("ppo", "preset=pong env.image_size=[100000,100000]", "from 1 to 4,096"),
        ("ppo", "preset=pong network.convolutions=[[10000000,8,4]]", "the limit is"),
        ("ppo", "env.frames=1e7", "at most 1,024"),
        ("ppo", "workers.backend=process env.num_envs=50000", "4,096"),
        ("ppo", "env.id=Maze-Empty-5x5-v0", "write package:Maze-Empty-5x5-v0"),
        ("multi-agent-dqn", "hidden=[1000000,1000000]", "the limit is"),
        ("multi-agent-dqn", "eval.episodes=1e8", "at most"),
        ("ppo", "preset=pong env.image_size=[4,4]", "Use larger images"),
        ("multi-agent-dqn", "replay_size=1e13", "The replay needs.*Lower replay_size"),
        ("multi-agent-dqn", "env.num_envs=1e12", "at most 1,000,000"),
        ("multi-agent-dqn", "replay_size=8", "less than minibatch_size"),
        ("resume", "nowhere", "not a run folder"),
        ("eval", "nowhere", "neither a checkpoint nor a run"),
        ("eval", ". episode=3", "no option 'episode'"),
        ("export", "", "Name one run folder"),
        ("plot", ".", "no run with a metrics.csv"),
        ("evl", "", "Did you mean eval"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(rlkit, recipe, arguments, message):
    with pytest.raises(SystemExit, match=message):
        rlkit(*arguments.split(), command=recipe, run_dir=None)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("recipe", "argument", "module", "message"),
    [
        ("ppo", "preset=pong", "ale_py.vector_env", "pip install ale-py"),
        ("multi-agent-dqn", "preset=tag", "vmas", "pip install vmas"),
        ("ppo", "workers.backend=ray", "ray", "pip install ray"),
        ("ppo", "loggers=wandb", "wandb", "pip install wandb"),
    ],
)
def test_a_missing_extra_is_named(rlkit, monkeypatch, recipe, argument, module, message):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=message):
        rlkit(argument, command=recipe)


def test_the_estimate_of_a_replay_is_near_what_it_takes(rlkit, monkeypatch):
    settings = [*SMALL_RUNS["multi-agent-dqn"], "eval.every=0"]
    run = rlkit(*settings, command="multi-agent-dqn")
    taken = sum(
        x.nbytes for g in ("agent", "adversary") for k, x in stored(run, g).items() if "replay" in k
    )
    monkeypatch.setattr(memory, "total_memory", lambda device: taken)
    with pytest.raises(SystemExit, match="The replay needs"):
        rlkit(*settings, command="multi-agent-dqn", run_dir="other")


def test_an_unsupported_space_is_named(walk):
    with pytest.raises(SystemExit, match=r"observation space .*Wrap the env"):
        walk("env.options.odd=true")


@pytest.mark.parametrize("normalized", ["true", "false"])
@pytest.mark.parametrize("where", ["observation", "reward"])
def test_a_nan_from_the_env_is_placed_and_reaches_no_checkpoint(walk, where, normalized):
    options = [f"env.options.bad={where}", f"env.normalize_observation={normalized}"]
    with pytest.raises(SystemExit, match=f"infinity in '{where}', at about step 80 "):
        walk(*options, "checkpoint_steps=64", "env.reward_clip=1")
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["checkpoint-000000000064"]


def test_a_nan_in_an_update_is_placed_and_reaches_no_checkpoint(walk):
    with pytest.raises(SystemExit, match=r"(?s)loss_critic.* in an update.*no checkpoint yet"):
        walk("lr=1e30")


def test_a_users_exception_keeps_its_traceback_and_the_run_is_saved(walk, capsys):
    with pytest.raises(SystemExit, match="1"):
        walk("env.options.bad=raise")
    printed = capsys.readouterr().err
    assert 'walking.py", line 15, in step' in printed and "the walker tripped" in printed
    assert stored(Path("run"), "learner")["count"] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-8"])
@pytest.mark.parametrize(
    "flags", [["config=mes réglages/a.yaml"], ["--config-path", "mes réglages", "-cn", "a"]]
)
def test_a_yaml_saved_on_windows_reads_like_a_clean_one(rlkit, encoding, flags):
    lines = ["# Réglages", "preset: cartpole", "total_steps: 1.28e2", "lr: 1e-3", "seed: 1_0"]
    lines += ["env:", "  num_envs: 2", "  options:", "    max_episode_steps: 5", "gamma: 0.5"]
    Path("mes réglages").mkdir()
    Path("mes réglages/a.yaml").write_text("\n".join(lines), encoding, newline="\r\n")
    saved = config(rlkit(*flags, "gamma=0.7", "eval.gif_steps=0", "device=cpu"))
    found = [saved[key] for key in ("total_steps", "lr", "seed", "gamma", "epochs")]
    assert found == [128, 0.001, 10, 0.7, 8] and saved["env"]["num_envs"] == 2
    assert sorted(path.name for path in Path().iterdir()) == ["mes réglages", "run"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env:\n  num_env: 2", "a.yaml: There is no option 'env.num_env'. Did you mean"),
        ("env.id: x", "indented under"),
        ("env:\n\tid: x", "line 2"),
        ("- 1", "must hold options"),
    ],
)
def test_a_mistake_in_a_yaml_is_named(rlkit, text, message):
    Path("a.yaml").write_text(text)
    with pytest.raises(SystemExit, match=message):
        rlkit("config=a.yaml")


@pytest.mark.parametrize(
    "text", ["env:\n  # id: x\neval:\n", "env:\n  options:\n    # a: 1\n", "# a"]
)
def test_a_section_whose_lines_are_commented_out_is_as_if_it_were_not_there(rlkit, text):
    Path("a.yaml").write_text(text)
    assert config(rlkit("config=a.yaml", COUNTING, *TINY))["env"]["options"] == {}


def test_a_sweep_goes_on_after_a_failure_and_reports_it(rlkit):
    with pytest.raises(SystemExit, match=r"1 of the sweep's jobs failed: #0 .*lr=10{30}\b"):
        rlkit("-m", COUNTING, *TINY, "lr=1e30,0.001")
    assert summary(Path("run/1"))["steps"] == 256


def test_starting_from_another_envs_run_is_pointed_out(rlkit, capsys):
    rlkit(COUNTING, *TINY, run_dir="first")
    rlkit(COUNTING, *TINY, "init_from=first", run_dir="same")
    assert "init_from" not in capsys.readouterr().out
    rlkit(COUNTING, *TINY, "init_from=first", "env.options.length=5")
    assert "env.options={} there and {'length': 5} here" in capsys.readouterr().out


def test_numbers_may_have_underscores_and_progress_is_plain_lines(rlkit, monkeypatch, capsys):
    monkeypatch.setattr("rlkit_plugins.training.progress._SECONDS_BETWEEN_LINES", 0)
    assert summary(rlkit(COUNTING, *TINY, "total_steps=1_28"))["steps"] == 128
    printed = capsys.readouterr().err
    assert printed.count(" steps/s, return 3.0") == 2 and "\r" not in printed


def test_help_lists_every_command_with_its_presets_and_options(command):
    assert all(x in command("--help") for x in ("kung_fu", "tag_classic", "resume RUN", "export"))
    for name, option in [
        ("resume", "total_steps"),
        ("eval", "checkpoint"),
        ("a2c", "workers.spare"),
    ]:
        assert option in command(name, "--help")


def test_tensorboard_gets_each_row_once_across_a_resume(rlkit, command):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = rlkit(COUNTING, *TINY, "loggers=tensorboard", "eval.every=0", "checkpoint_steps=128")
    max(run.glob("checkpoints/*")).rename("lost")
    command("resume", run, "trust_code=true")
    logged = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss_critic")
    assert [event.step for event in logged] == [64, 128, 192, 256]
    assert [event.value for event in logged] == pytest.approx(column(run, "loss_critic"))


def test_weights_and_biases_gets_one_run_across_a_resume(rlkit, command, monkeypatch):
    from unittest import mock

    wandb = mock.MagicMock(__spec__=importlib.util.find_spec("json"))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr("torchrl.record.loggers.wandb._has_wandb", True)
    rlkit(COUNTING, *TINY, run_dir="quiet")
    assert not wandb.init.called
    run = rlkit(COUNTING, *TINY, "loggers=[wandb]")
    command("resume", run, "trust_code=true", "total_steps=320")
    first, second = (call.kwargs for call in wandb.init.call_args_list)
    assert first["id"] == second["id"] and first["project"] == "rlkit"
    logged = [call.args[0] for call in wandb.init().log.call_args_list]
    assert [row["step"] for row in logged] == column(run, "step")
    failure = mock.call(exit_code=1)
    assert failure not in wandb.init().finish.call_args_list
    with pytest.raises(SystemExit):
        rlkit(COUNTING, *TINY, "loggers=[wandb]", "lr=1e30", run_dir="crashed")
    assert wandb.init().finish.call_args == failure
