import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlkit_plugins import runs
from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import GymVectorEnv
from rlkit_plugins.errors import UsageError
from rlkit_plugins.recipes import ppo
from rlkit_plugins.training import PPOConfig
from tests.manners import Dealing, InPlace, Licensed
from tests.recipes.folders import SMALL_RUNS, TINY, column, rows, summary

RUN = Path("run")


@pytest.fixture
def train(rlkit):
    return lambda name, *more: rlkit(f"env.id=tests.manners:{name}-v0", *TINY, *more)


def small_config(name, run_dir, **options):
    config = PPOConfig(total_steps=64, rollout_length=4, run_dir=str(run_dir), device="cpu")
    config.env.id, config.env.options = f"tests.manners:{name}-v0", options
    return config


@pytest.mark.parametrize("way", ["env.num_envs=1", "workers.backend=process"])
def test_a_simulator_that_runs_once_in_a_process_gets_a_score(train, way):
    assert summary(train("Licensed", way, "eval.episodes=2"))["eval_return"] == 3
    assert runs.evaluate(RUN, trust_code=True).eval_return == 3
    assert runs.export(RUN, trust_code=True).exists()


def test_two_of_those_in_one_process_are_refused_before_any_training(train):
    with pytest.raises(SystemExit, match=r"licence is in use.*workers\.backend=process"):
        train("Licensed")
    assert not RUN.exists()


def test_one_that_cannot_start_again_is_refused(train, monkeypatch):
    monkeypatch.setattr(Licensed, "holders", set())
    with pytest.raises(SystemExit, match="even after the first is closed"):
        train("Licensed", "env.num_envs=1", "env.options.for_good=true")


def test_a_bad_value_from_the_second_copy_is_not_blamed_on_there_being_two(train, monkeypatch):
    monkeypatch.setattr(Dealing, "pile", [0, 7, 0])
    with pytest.raises(SystemExit, match=r"^error: The env gave 'observation' the value 7"):
        train("Dealing")


def test_an_env_that_moves_elsewhere_does_not_split_the_run(train, tmp_path):
    (home := tmp_path / "home").mkdir()
    assert summary(train("Wandering", f"env.options.home='{home}'"))["eval_return"] == 3
    runs.resume(RUN, total_steps=320, trust_code=True)
    runs.evaluate(RUN, trust_code=True)
    assert runs.export(RUN, out="policy.pt2", trust_code=True).exists()
    assert Path.cwd() == tmp_path and not any(home.iterdir()) and summary(RUN)["steps"] == 320


def test_an_env_may_turn_gradients_off_but_not_change_the_default_dtype(train, request):
    assert summary(train("Meddling", "eval.every=64"))["eval_return"] == 3
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    with pytest.raises(SystemExit, match=r"default dtype has been set to torch\.float64"):
        train("Meddling", "env.options.doubles=true")


@pytest.mark.parametrize("backend", ["none", "process"])
@pytest.mark.parametrize(("name", "score"), [("Differentiating", 6), ("Untidy", 3)])
def test_an_env_may_use_autograd_and_loose_shapes(train, name, score, backend):
    run = train(name, f"workers.backend={backend}", "eval.episodes=1", "eval.every=0")
    assert {summary(run)["eval_return"], *column(run, "episode_return")} == {score}


@pytest.mark.parametrize("backend", ["none", "process"])
def test_an_env_that_uses_global_generators_scores_the_same_again(train, backend):
    score = summary(train("Unseeded", f"workers.backend={backend}", "eval.episodes=2"))
    assert runs.evaluate(RUN, trust_code=True).eval_return == score["eval_return"]


def test_evaluations_leave_such_an_envs_training_as_it_was(train):
    often = column(train("Unseeded", "eval.every=64"), "episode_return")
    shutil.rmtree(RUN)
    assert column(train("Unseeded", "eval.every=0"), "episode_return") == often


def test_options_may_be_arrays_and_numpy_numbers(tmp_path):
    config = small_config("Priced", tmp_path, prices=np.array([1.0, 2.0, 3.0]))
    config.lr, config.seed = np.float64(1e-3), np.int64(3)
    assert ppo.train(config)["eval_return"] == ppo.train(config)["eval_return"] == 6
    assert runs.resume(tmp_path, total_steps=96, trust_code=True)["eval_return"] == 6
    config.env.options["prices"] = np.array([1.0, 2.0, 4.0])
    with pytest.raises(UsageError, match="another config"):
        ppo.train(config)


class Prices:
    def __len__(self):
        return 2

    def __getitem__(self, time):
        return 5.0


def test_any_other_object_trains_and_cannot_be_reopened_without_its_program(tmp_path):
    assert ppo.train(small_config("Priced", tmp_path, prices=Prices()))["eval_return"] == 10
    with pytest.raises(UsageError, match=r"env\.options\.prices was given from Python"):
        runs.evaluate(tmp_path, trust_code=True)


def test_runs_in_threads_equal_runs_in_turn(tmp_path):
    def trial(name):
        (config := small_config("Unseeded", tmp_path / name)).seed = int(name[-1])
        return ppo.train(config)["eval_return"], rows(tmp_path / name)

    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(trial, ["a0", "a1"])] == [trial("b0"), trial("b1")]


def test_a_black_picture_makes_a_line_and_no_gif(train, capsys):
    assert not (train("Dark", "eval.gif_steps=3") / "policy.gif").exists()
    assert "drew only black" in capsys.readouterr().out
    shutil.rmtree(RUN)
    assert (train("Dark", "eval.gif_steps=3", "env.options.level=9") / "policy.gif").exists()


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_env_that_reuses_its_array_gives_true_final_observations_or_is_refused(kind, mode):
    vector_env = kind([InPlace], autoreset_mode=mode)
    if (kind, mode) == (gym.vector.AsyncVectorEnv, "SameStep"):
        with pytest.raises(UsageError, match="loses final observations"):
            GymVectorEnv(vector_env)
    else:
        batch = RolloutCollector(GymVectorEnv(vector_env), frames_per_batch=4).rollout()
        assert batch["next", "observation"].flatten().tolist() == [1, 2, 3, 1]
    vector_env.close()


@pytest.mark.parametrize(
    "names", [("red/team", "_prey"), ("$x_$", "self"), ("a.b", "Keys, é"), ("training", "next")]
)
def test_a_group_may_have_any_name(rlkit, command, names):
    members = [[f"adversary_{i}" for i in range(3)], ["agent_0"]]
    groups = dict(zip(names, members, strict=True))
    Path("options.yaml").write_text(f"env: {{options: {{groups: {groups}}}}}", "utf-8")
    small = SMALL_RUNS["multi-agent-dqn"]
    rlkit("config=options.yaml", *small, "eval.gif_steps=2", command="multi-agent-dqn")
    assert len(scores := summary(RUN)["eval_return"]) == 2
    assert runs.evaluate(RUN, gif=False).eval_return == scores
    command("resume", RUN, "total_steps=704")
    assert runs.export(RUN).exists() and command("plot", RUN) and summary(RUN)["steps"] == 704
