"""The benchmarks run, and batches keep to their memory budget. Nothing here is timed."""

import dataclasses

import pytest

from benchmarks import ours, sb3, stock
from benchmarks.__main__ import table_lines
from benchmarks.measure import Measurement
from benchmarks.rows import ROWS
from benchmarks.workloads import BREAKOUT, CARTPOLE, from_laps


@pytest.mark.parametrize(("compact", "budget"), [(False, 60_000), (True, 30_000)])
def test_an_atari_batch_with_episode_ends_keeps_to_its_bytes_a_step(compact, budget):
    work = dataclasses.replace(BREAKOUT, num_envs=2, rollout_length=300, batches=1)
    assert 4 * 84 * 84 < ours.memory(work, "cpu", compact).value < budget


def test_the_stock_chain_stores_two_float_stacks_a_step():
    assert stock.memory(BREAKOUT, "cpu").value == pytest.approx(2 * 4 * 84 * 84 * 4, rel=0.01)


@pytest.mark.parametrize(
    ("run", "settings"),
    [
        (ours.ppo, {}),
        (ours.collect, {}),
        (ours.simulate, {}),
        (sb3.ppo, {"threads": 1}),
        (stock.ppo, {"threads": 1, "compile": False}),
        (stock.collect, {"compile": False}),
    ],
)
def test_each_side_reports_a_rate(run, settings):
    work = dataclasses.replace(CARTPOLE, batches=2, rollout_length=8, minibatch_size=32)
    assert run(work, "cpu", **settings).value > 0


def test_the_table_gives_the_ratio_of_medians_without_the_first_batch():
    assert from_laps([0, 10, 12, 14], batch_size=100) == (50, 10)
    runs = {"ours": [90, 100, 900], "stock Collector": [10, 20, 25]}
    results = {side: [Measurement(x, 1.0, 5.0) for x in values] for side, values in runs.items()}
    assert "| 5.00× stock Collector |" in next(table_lines("x", ROWS["collect-cartpole"], results))
