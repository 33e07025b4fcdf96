"""The benchmarks run, and batches keep to their memory budget. Nothing here is timed."""

import dataclasses
import sys

import pytest

from benchmarks import (
    commands,
    multi_agent,
    ours,
    sb3,
    score_results,
    scores,
    stock,
    upkeep,
    workers,
)
from benchmarks.__main__ import part_lines, table_lines
from benchmarks.measure import Contender, Measurement
from benchmarks.results import Line, write
from benchmarks.rows import ROWS
from benchmarks.workloads import BREAKOUT, CARTPOLE, TAG, UNEVEN, from_laps


@pytest.mark.parametrize(("compact", "budget"), [(False, 60_000), (True, 30_000)])
def test_an_atari_batch_with_episode_ends_keeps_to_its_bytes_a_step(compact, budget):
    work = dataclasses.replace(BREAKOUT, num_envs=2, rollout_length=300, batches=1)
    assert 4 * 84 * 84 < ours.memory(work, "cpu", compact).value < budget


def test_the_stock_chain_stores_two_float_stacks_a_step():
    assert stock.memory(BREAKOUT, "cpu").value == pytest.approx(2 * 4 * 84 * 84 * 4, rel=0.01)


@pytest.mark.parametrize(
    ("run", "settings"),
    [
        (ours.train, {}),
        (ours.collect, {}),
        (ours.simulate, {}),
        (sb3.train, {"threads": 1}),
        (stock.ppo, {"threads": 1, "compile": False}),
        (stock.collect, {"compile": False}),
    ],
)
def test_each_side_reports_a_rate(run, settings):
    work = dataclasses.replace(CARTPOLE, batches=2, rollout_length=8, minibatch_size=32)
    assert run(work, "cpu", **settings).value > 0


@pytest.mark.parametrize(("run", "settings"), [(ours.train, {}), (sb3.train, {"threads": 1})])
def test_each_side_of_a2c_reports_a_rate(run, settings):
    work = dataclasses.replace(CARTPOLE, batches=3, rollout_length=5, algorithm="a2c")
    assert run(work, "cpu", **settings).value > 0


@pytest.mark.parametrize("run", [multi_agent.ours, multi_agent.stock])
def test_each_side_of_dqn_reports_a_rate(run):
    work = dataclasses.replace(TAG, batches=2, num_envs=2, rollout_length=3, epochs=2)
    assert run(work, "cpu", compile=False).value > 0


@pytest.mark.parametrize(("name", "count"), [("transforms", 15), ("losses", 4), ("pipelines", 4)])
def test_each_part_gets_a_line_with_its_ratios(name, count):
    lines = list(part_lines(name, "cpu", repeats=1, seconds=0))
    assert len(lines) == count and all("×" in str(line) for line in lines)


def test_the_table_gives_the_ratio_of_medians_without_the_first_batch():
    assert from_laps([0, 10, 12, 14], batch_size=100) == (50, 10)
    runs = {"ours": [90, 100, 900], "stock Collector": [10, 20, 25]}
    results = {side: [Measurement(x, 1.0, 5.0) for x in values] for side, values in runs.items()}
    (line,) = table_lines("x", ROWS["collect-cartpole"], results)
    assert "| **5.00×** stock Collector (20) |" in str(line)


def test_writing_results_replaces_only_the_rows_that_were_measured(tmp_path):
    order = ["a", "b"]
    write(tmp_path, "a PC", [Line(x, "", "steps/s", 6, {"peer": 3}) for x in order], order)
    write(tmp_path, "a PC", [Line("a", "", "µs", 2, {"peer": 8})], order)
    *_, first, second = (tmp_path / "results.md").read_text("utf-8").splitlines()
    assert "**4.00×** peer" in first and "**2.00×** peer" in second
    assert (tmp_path / "results.png").stat().st_size


def test_the_uneven_workload_reports_a_rate():
    work = dataclasses.replace(UNEVEN, num_envs=2, rollout_length=2)
    assert workers.ours(work, "cpu", seconds=0).value > 0


def test_a_contender_measures_again_in_the_same_process():
    work = dataclasses.replace(CARTPOLE, batches=2, rollout_length=8)
    contender = Contender("ours.collect", work, "cpu", {})
    assert all(contender().value > 0 for _ in range(2))
    contender.close()


def test_a_task_is_trained_as_a_process_and_gets_a_line_and_a_curve(tmp_path):
    options = ["total_steps=4096", "eval.gif_steps=0", "eval.every=0"]
    run = scores.train(scores.TASKS["cartpole"], 0, "cpu", *options)
    assert run.steps == 4096 and len(run.curve) == 4 and 0 < run.curve[0][0] < run.seconds
    score_results.write(tmp_path, "a PC", "pong", [run])
    score_results.write(tmp_path, "a PC", "cartpole", [dataclasses.replace(run, alone=False)])
    *_, first, second = (tmp_path / "scores.md").read_text("utf-8").splitlines()
    assert "`cartpole`" in first and "\\*" in first and "`pong`" in second and "*" not in second


def test_the_short_commands_run_on_both_sides():
    sides = [
        (side, call())
        for contest in commands.short_commands("cpu")
        for side, call in contest.calls.items()
    ]
    assert [side for side, _ in sides] == ["ours", "SB3"] * 3


def test_upkeep_reports_its_share_and_the_memory(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["upkeep", "--seconds", "0", "a2c", "device=cpu"])
    upkeep.main()
    *_, share, memory = capsys.readouterr().out.splitlines()
    assert "logging and checkpoints took" in share and len(memory.split(",")) == 10
