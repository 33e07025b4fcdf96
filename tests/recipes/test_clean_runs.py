"""Whole processes, as a user starts them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.recipes.folders import SMALL_RUNS, summary

ROOT = Path(__file__).parents[2]
RLKIT = ["-m", "rlkit_plugins"]
SMALL = ["env.num_envs=2", "rollout_length=16", "total_steps=96", "eval.every=0", "device=cpu"]
SMALL += ["eval.episodes=2", "eval.gif_steps=0"]
CHEETAH = ["preset=mujoco", "env.options.max_episode_steps=9", *SMALL]
SHORT_GAMES = "env.options.max_num_frames_per_episode=200"


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Run Python in an empty folder, check that it warns of nothing, and return what it prints."""
    (work := tmp_path / "work").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.chdir(work)

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert "warning" not in done.stdout.lower()
        assert not [path for path in scratch.rglob("*") if path.is_file()]
        return done.stdout

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        ["ppo", *CHEETAH, "eval.gif_steps=3", "workers.backend=process"],
        ["ppo", "env.id=Acrobot-v1", "env.options.max_episode_steps=9", *SMALL, "eval.gif_steps=3"],
        ["a2c", "preset=kung_fu", SHORT_GAMES, *SMALL],
        ["multi-agent-dqn", *SMALL_RUNS["multi-agent-dqn"], "eval.every=0"],
    ],
    ids=["mujoco", "acrobot", "atari", "vmas"],
)
def test_a_run_warns_of_nothing_and_writes_only_its_folder(python, arguments):
    python(*RLKIT, *arguments, "run_dir=run")
    assert os.listdir() == ["run"]


def test_a_command_with_no_training_ends_without_a_leak_report(python):
    python(*RLKIT, "export", ROOT / "tests/stored/format2_pixels", "out=policy.pt2")
    assert os.listdir() == ["policy.pt2"]


@pytest.mark.parametrize(
    "script", ["recipes/ppo.py", *(f"tests/released/{x}/ppo.py" for x in ("0.2", "0.3"))]
)
def test_a_script_sweeps(python, script):
    python(ROOT / script, *SMALL, "--multirun", "seed=0,1", "run_dir=sweep")
    assert sorted(map(str, Path().glob("*/*"))) == ["sweep/0", "sweep/1"]
    assert summary(Path("sweep/1"))["steps"] == 96 and os.listdir() == ["sweep"]


def test_a_script_has_its_help_and_hydras(python):
    assert "presets:" in python(ROOT / "tests/released/0.3/ppo.py", "--help")
    assert "--shell-completion" in python(*RLKIT, "ppo", "--hydra-help")


def test_neither_an_ascii_locale_nor_a_closed_pipe_ends_a_run(tmp_path):
    command = [sys.executable, *RLKIT, "ppo", *SMALL, "milestones=[1]", f"run_dir={tmp_path}"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii:strict", "PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=ascii_only, **pipes) as process:
        assert b"-> a vector" in process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0 and summary(tmp_path)["steps"] == 96
