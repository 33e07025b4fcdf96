import os
import signal
from pathlib import Path

import pytest

from rlkit_plugins import runs
from rlkit_plugins.console import score_text
from rlkit_plugins.training import PPOConfig, outputs
from rlkit_plugins.training.counters import Counters
from rlkit_plugins.training.eval_sizes import EvalBudget, final_episodes
from rlkit_plugins.training.judging import Judge
from tests.recipes.folders import COUNTING, SMALL_RUNS, TINY, column, summary

UNTRAINED = ["env.id=tests.users_code:Target-v0", *TINY, "lr=0", "eval.final_episodes=400"]
ONE_ENV = [COUNTING, "env.num_envs=1", "eval.episodes=1", "eval.final_episodes=1", "epochs=1"]
ONE_ENV += ["rollout_length=4096", "minibatch_size=4096", "device=cpu"]


def test_a_discrete_policy_is_scored_as_it_was_trained(rlkit, command):
    result = summary(run := rlkit(*UNTRAINED, "env.options.observation=multi_binary"))
    # Two of three actions cost 1, on each of two steps.
    assert result["eval_return"] == pytest.approx(-4 / 3, abs=0.1)
    assert (result["eval_actions"], result["eval_episodes"]) == ("sampled", 400)
    greedy = runs.evaluate(run, actions="greedy", trust_code=True).eval_return
    assert greedy != result["eval_return"]
    assert score_text(greedy) in command("eval", run, "eval.actions=greedy", "trust_code=true")


def test_a_continuous_policy_plays_its_mean_unless_told(rlkit):
    greedy = summary(rlkit(*UNTRAINED, "env.options.action=scalar"))
    sampled = summary(
        rlkit(*UNTRAINED, "env.options.action=scalar", "eval.actions=sampled", run_dir="other")
    )
    assert greedy["eval_return"] == pytest.approx(-2, abs=0.05)
    assert greedy["eval_return_std"] < 0.05 and sampled["eval_return_std"] > 0.5


def test_an_episode_as_long_as_those_of_training_is_played_whole(rlkit):
    result = summary(run := rlkit(*ONE_ENV, "env.options.length=10500", "total_steps=12000"))
    assert result["eval_return"] == 10_500 and "eval_return_is" not in result
    assert runs.evaluate(run, trust_code=True).eval_return == 10_500


@pytest.mark.parametrize("time_limit", [[], ["env.options.max_episode_steps=1e9"]])
def test_a_cut_episode_is_called_one(rlkit, command, capsys, time_limit):
    endless = ["env.options.length=99999", *time_limit]
    run = rlkit(*ONE_ENV, *endless, "total_steps=4096", "eval.max_steps=1500")
    assert summary(run)["eval_return"] == 1500
    assert summary(run)["eval_return_is"] == "the return of the first 1,500 steps"
    assert "the return of the first 1,500 steps" in capsys.readouterr().out
    assert runs.evaluate(run, max_steps=1600, gif=False, trust_code=True).eval_return == 1600
    for option in ("max_steps=1600", "eval.max_steps=1600"):
        assert "first 1,600 steps" in command("eval", run, option, "gif=false", "trust_code=true")


def test_evaluations_take_a_fifth_of_the_steps_unless_they_are_asked_for(rlkit):
    settings = [COUNTING, *TINY, "env.options.length=20", "total_steps=1280"]
    # Each takes 80 steps, and a fifth of all is 320. None is made at the end.
    assert len(column(rlkit(*settings), "eval_return")) == 3
    assert len(column(rlkit(*settings, "eval.every=128", run_dir="asked"), "eval_return")) == 9


def test_evaluations_that_are_slower_than_training_are_held_by_the_clock():
    config = PPOConfig(total_steps=10**6)
    config.eval.share = 0.2
    budget = EvalBudget(config, counters := Counters(step=10**5, seconds=50))
    budget.spend(steps=100, seconds=10)
    assert not budget.allowance(100)
    counters.seconds = 91
    assert budget.allowance(100)


@pytest.mark.parametrize(
    ("steps", "length", "episodes"),
    [(1e6, 1000, 20), (2048, 200, 20), (2e4, 1786, 5), (3e4, 1000, 10), (1000, 27_000, 3)],
)
def test_the_final_evaluation_is_sized_to_the_run(steps, length, episodes):
    assert final_episodes(PPOConfig(total_steps=steps), length) == episodes


@pytest.mark.parametrize(
    ("scores", "text"),
    [((0.125, 0.331), "0.125 ± 0.331"), ((500, 0), "500.0 ± 0.0"), ((-0.00123,), "-0.00123")],
)
def test_a_score_has_enough_digits(scores, text):
    assert score_text(*scores) == text


def test_the_curves_show_the_final_score(rlkit, monkeypatch):
    drawn = []
    monkeypatch.setattr(outputs, "draw_curves", lambda *arguments: drawn.append(arguments))
    score = summary(rlkit(*SMALL_RUNS["ppo"]))["eval_return"]
    assert drawn[-1][3] == {"episode_return": score} and score_text(score) in drawn[-1][2]


@pytest.mark.parametrize("during", ["final", "write_gif"])
def test_repeating_a_run_makes_the_report_that_a_signal_cut_short(rlkit, monkeypatch, during):
    settings = [*SMALL_RUNS["ppo"], "eval.gif_steps=3"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Judge, during, lambda *_: os.kill(os.getpid(), signal.SIGINT))
        rlkit(*settings)
    assert not Path("run/policy.gif").exists()
    assert (rlkit(*settings) / "policy.gif").exists() and summary(Path("run"))["steps"] == 640
