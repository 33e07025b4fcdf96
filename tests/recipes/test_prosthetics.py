import os
import random
import signal
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rlkit_plugins import runs
from rlkit_plugins.envs.opensim_bridge import SET_UP, VARIABLE
from rlkit_plugins.envs.prosthetics import Prosthetics
from rlkit_plugins.errors import UsageError
from tests.recipes.folders import column, summary
from tests.unreliable import is_running, wait_until

ROOT = Path(__file__).parents[2]
ACTION = np.full(19, 0.25, np.float32)
SHORT = ["preset=prosthetics", "env.num_envs=2", "eval.episodes=2", "device=cpu"]


def interpreter(folder, *paths):
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "own.pth").write_text("\n".join(map(str, paths)))
    return str(folder / "bin" / "python")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    packages = ROOT / "tests" / "stand_ins", Path(np.__file__).parents[1]
    monkeypatch.setenv(VARIABLE, interpreter(tmp_path / "my venv", *packages))
    monkeypatch.chdir(tmp_path)


def simulators():
    return [int(path.stem) for path in Path().glob("*.pid")]


@pytest.mark.skipif(VARIABLE not in os.environ, reason=f"needs OpenSim, through {VARIABLE}")
def test_real_opensim_gives_the_episode_that_it_gives_with_no_bridge(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env, rewards, fallen = Prosthetics(integrator_accuracy=1e-2), [], False
    assert env.observation_space.contains(env.reset(seed=0)[0])
    while not fallen:
        observation, reward, fallen, late, _ = env.step(ACTION)
        assert fallen == (observation[0] < 0.6) and not late  # The first is the pelvis's height.
        rewards.append(reward)
    env.close()
    assert len(rewards) == 111 and sum(rewards) == pytest.approx(575.7358, abs=0.01)
    assert capfd.readouterr() == ("", "") and not list(Path().iterdir())


def test_actions_and_results_cross_the_bridge_exactly(stand_in):
    env = Prosthetics()
    env.reset()
    actions = np.random.default_rng(0).random((5, 19), np.float32)
    steps = [env.step(action) for action in actions]
    np.testing.assert_equal([step[0][:19] for step in steps], actions)
    assert [step[1:4] for step in steps] == [(n, n == 5, False) for n in range(1, 6)]


def test_the_thousandth_step_truncates(stand_in):
    env = Prosthetics(integrator_accuracy=1)
    env.reset()
    assert [env.step(ACTION)[2:4] for _ in range(1000)] == [(False, False)] * 999 + [(False, True)]


def test_each_episode_seeds_the_simulators_generators_as_stored_runs_did(stand_in):
    env, stream = Prosthetics(), np.random.default_rng(7)
    for given in (7, None):
        _, seed = int(stream.integers(2**32)), int(stream.integers(2**32))
        expected = random.Random(seed).random(), np.random.RandomState(seed).random()
        np.testing.assert_equal(env.reset(seed=given)[0][1:3], np.float32(expected))


@pytest.mark.parametrize(("fault", "message"), [("raise", "diverged"), ("exit", "exit status 3")])
def test_a_failure_is_raised_with_its_cause_and_a_reset_starts_afresh(stand_in, fault, message):
    env = Prosthetics()
    first = int(env.reset()[0][0])
    Path("fault").write_text(fault)
    with pytest.raises(RuntimeError, match=message):
        for _ in range(3):
            env.step(ACTION)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(ACTION)
    second = int(env.reset()[0][0])
    assert not is_running(first) and is_running(second) and env.step(ACTION)[1] == 1
    env.close()
    assert not is_running(second)


@pytest.mark.parametrize("fault", ["exit", "hang"])
def test_a_run_replaces_a_failed_simulator_and_leaves_none_behind(stand_in, rlkit, fault):
    Path("fault").write_text(fault)
    run = rlkit(*SHORT, "total_steps=768", "workers.timeout=4", "workers.max_lag=1")
    assert sum(column(run, "worker_failures")) == 1 and len(simulators()) >= 5
    assert summary(run)["eval_return"] == 1 + 2 + 3 + 4 + 5
    assert runs.export(run).exists()
    wait_until(lambda: not any(map(is_running, simulators())), 5)


@pytest.mark.parametrize("backend", ["none", "process"])
def test_a_hung_simulator_dies_with_a_run_that_is_killed(stand_in, backend):
    Path("fault").write_text("hang")
    command = [sys.executable, "-m", "rlkit_plugins", "ppo", *SHORT, f"workers.backend={backend}"]
    with subprocess.Popen(command) as run:
        try:
            wait_until(lambda: not Path("fault").exists())
        finally:
            run.send_signal(signal.SIGKILL)
    assert simulators()
    wait_until(lambda: not any(map(is_running, simulators())), 5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "is not set"),
        ("/no/such/python", "is not a program"),
        ("empty", "is not a program"),
        ("true", "does not answer as Python"),
        ("empty/bin/python", "does not have opensim or osim-rl"),
    ],
)
def test_a_wrong_interpreter_is_named_with_the_fix(rlkit, monkeypatch, name, message):
    interpreter(Path("empty"))
    monkeypatch.setenv(VARIABLE, name)
    with pytest.raises(SystemExit, match=f"{VARIABLE}.* {message}") as stop:
        rlkit("preset=prosthetics")
    assert SET_UP in stop.value.code and not Path("run").exists()


def test_an_osim_rl_that_has_dropped_the_task_is_named_with_the_fix(tmp_path, monkeypatch):
    (tmp_path / "osim").mkdir()
    (tmp_path / "osim" / "__init__.py").touch()
    (tmp_path / "osim" / "env.py").touch()
    monkeypatch.setenv(VARIABLE, interpreter(tmp_path / "env", tmp_path, ROOT / "tests/stand_ins"))
    with pytest.raises(UsageError, match=r"(?s)ProstheticsEnv.*osim-rl==2.1.5"):
        Prosthetics().reset()


def test_the_manual_gives_the_same_command_as_the_error():
    assert SET_UP in (ROOT / "docs" / "workers.md").read_text("utf-8")
