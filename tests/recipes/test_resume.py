import errno
import itertools
import multiprocessing
import os
import random
import runpy
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from rlkit_plugins import runs
from rlkit_plugins.recipes import ppo
from rlkit_plugins.training import Learner, Run
from tests.counting import Counting
from tests.recipes.folders import COUNTING, SMALL_RUNS, TINY, column, config, rows, stored, summary
from tests.unreliable import wait_until

KILLS = int(os.environ.get("RLKIT_TEST_KILLS", 3))
EVERY_ROW = list(range(64, 641, 64))
RUN = Path("run")
each_recipe = pytest.mark.parametrize("recipe", SMALL_RUNS)


@pytest.fixture
def small(rlkit):
    def run(recipe="ppo", *more, **options):
        return rlkit(*SMALL_RUNS[recipe], "eval.every=0", *more, command=recipe, **options)

    return run


@pytest.fixture
def stopped(small, monkeypatch):
    """Send a signal in the middle of learning from the batch that ends at step 224."""

    def run(*arguments, number=signal.SIGTERM, **options):
        record = Run.record

        def signal_and_record(self, *given):
            if self.step == 192:
                os.kill(os.getpid(), number)
                os.kill(os.getpid(), number)  # As `timeout` does.
            record(self, *given)

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(Run, "record", signal_and_record)
            small(*arguments, **options)
        assert stop.value.code == 128 + number
        return RUN

    return run


def in_background(function, *arguments, **options):
    process = multiprocessing.get_context("fork").Process(None, function, None, arguments, options)
    process.start()
    return process


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


@each_recipe
def test_a_run_that_is_killed_at_any_moment_resumes_and_finishes(small, command, recipe):
    settings = (recipe, "checkpoint_steps=96", "eval.every=320")
    began = time.monotonic()
    whole = small(*settings, run_dir="whole")
    seconds, draws, mid_save = time.monotonic() - began, random.Random(0), 0
    for trial in range(KILLS):
        process = in_background(small, *settings, run_dir=(run := Path(f"run{trial}")))
        time.sleep(draws.uniform(0, seconds) / (1 if trial % 2 else 4))
        while trial % 2 == 0 and process.is_alive():
            if any(run.glob("checkpoints/.*stage*")):
                break
        process.kill()
        process.join()
        mid_save += any(run.glob("checkpoints/.*"))
        if trial % 3 and (run / "config.yaml").exists():
            command("resume", run)
        else:
            small(*settings, run_dir=run)
        assert column(run, "step") == column(whole, "step") == EVERY_ROW
        assert summary(run)["steps"] == 640 and not any(run.glob("checkpoints/.*"))
        assert column(run, "seconds") == sorted(column(run, "seconds"))
    print(f"{recipe}: {KILLS} kills, {mid_save} of them during a save")


@each_recipe
def test_two_resumes_agree_and_keep_the_rows_and_schedules_of_an_unbroken_run(
    small, stopped, command, recipe
):
    whole, again = small(recipe, run_dir="whole"), small(recipe, run_dir="again")
    assert rows(whole) == rows(again)
    shutil.copytree(stopped(recipe), twin := Path("twin é"))
    assert [path.name for path in RUN.glob("checkpoints/*")] == ["checkpoint-000000000224"]
    assert not (RUN / "summary.json").exists()
    assert "from step 224" in command("resume", twin)
    small(recipe)
    assert rows(RUN) == rows(twin) and summary(RUN)["eval_return"] == summary(twin)["eval_return"]
    assert rows(RUN)[:3] == rows(whole)[:3] and column(RUN, "step") == EVERY_ROW
    schedule, learner = (
        ("lr", "learner") if recipe in ("ppo", "a2c") else ("epsilon/agent", "agent")
    )
    assert column(RUN, schedule) == column(whole, schedule)
    counted = [name for name in stored(RUN, learner) if name.endswith(("count", "lr"))]
    assert [stored(RUN, learner)[x] for x in counted] == [
        stored(whole, learner)[x] for x in counted
    ]


@each_recipe
def test_everything_in_a_checkpoint_is_loaded_and_evaluates_as_before_the_save(
    small, command, monkeypatch, recipe
):
    before = summary(small(recipe))
    names = [path.name[5:] for path in RUN.glob("checkpoints/*/components/*")]
    saved = {name: stored(RUN, name) for name in names}
    assert ("replay.written" in saved.get("team_agent", {})) == (recipe == "multi-agent-dqn")
    (RUN / "summary.json").unlink()
    report = Run._report

    def save_again(self):
        self._unsaved = True
        report(self)

    monkeypatch.setattr(Run, "_report", save_again)
    command("resume", RUN)
    assert summary(RUN)["eval_return"] == before["eval_return"]
    np.testing.assert_equal({name: stored(RUN, name) for name in names}, saved)


def test_a_signal_does_not_wait_for_a_slow_batch(rlkit, monkeypatch, capsys):
    step, handler = Counting.step, signal.getsignal(signal.SIGINT)

    def stall(self, action):
        if len(self.actions) == 70:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(600)
        return step(self, action)

    monkeypatch.setattr(Counting, "step", stall)
    with pytest.raises(SystemExit, match="130"):
        rlkit(COUNTING, *TINY, "eval.every=0")
    assert "continues from checkpoint-000000000128" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGINT) is handler


def test_half_an_update_is_never_saved(small, monkeypatch):
    calls, step = itertools.count(), Learner.step
    monkeypatch.setattr(Learner, "step", lambda *x: step(*x) if next(calls) < 5 else 1 / 0)
    with pytest.raises(SystemExit):
        small("ppo", "checkpoint_steps=32")
    assert stored(RUN, "learner")["count"] == 4


def test_resumed_envs_do_not_replay_the_first_episodes(small, stopped, monkeypatch):
    firsts, record = {}, Run.record

    def look(self, batch, stats):
        firsts[self.step] = batch["observation"][:, 0]
        record(self, batch, stats)

    monkeypatch.setattr(Run, "record", look)
    stopped("ppo", "env.normalize_observation=false")
    small("ppo", "env.normalize_observation=false")
    assert not firsts[0].isclose(firsts[224]).any()


@pytest.mark.parametrize("finished", [True, False])
def test_an_extended_run_has_the_rates_of_a_run_of_its_new_length(
    small, stopped, command, finished
):
    (small if finished else stopped)("ppo", "log_steps=1", "lr=0.01", "lr_end=0.1")
    last = len(column(RUN, "lr"))
    command("resume", RUN, "total_steps=1.28e3")
    rates = column(RUN, "lr")
    assert column(RUN, "step") == list(range(32, 1281, 32)) and summary(RUN)["steps"] == 1280
    assert rates[last:] == pytest.approx([0.01 - 0.009 * batch / 40 for batch in range(last, 40)])
    assert config(RUN)["total_steps"] == 1280
    small(
        "ppo", "log_steps=1", "lr=0.01", "lr_end=0.1", "total_steps=1280", "seed=1", run_dir="new"
    )
    assert [row["runs"] for row in runs.plot(RUN, "new").rows] == [1, 1]


def test_a_column_of_notes_survives_a_resume_and_a_plot(small, command):
    file = small() / "metrics.csv"
    header, first, *others = file.read_text().replace(",", ";").splitlines()
    file.write_text("\n".join([f"{header};note", f"{first};a good start", *others]))
    command("resume", RUN, "total_steps=704", "curves_seconds=1e-9")
    assert column(RUN, "step") == [*EVERY_ROW, 704] and rows(RUN)[0]["note"] == "a good start"
    assert command("plot", RUN)


def test_a_resume_that_is_refused_for_its_metrics_changes_nothing(small, command):
    (small("ppo", "eval.gif_steps=2") / "metrics.csv").write_text("Schritt\n64\n")
    before = contents(RUN)
    with pytest.raises(SystemExit, match="no column named step"):
        command("resume", RUN, "total_steps=704")
    assert contents(RUN) == before


def test_a_finished_run_is_left_alone_and_other_changes_are_refused(small, command):
    before = contents(small())
    small()
    assert "has finished" in command("resume", RUN)
    for change, message in [
        ("total_steps=64", "has made 640 steps already"),
        ("gamma=0.5", "gamma cannot change.*init_from"),
        ("total_step=9", "Did you mean total_steps"),
        ("total_steps=null", "must be a number"),
        ("run=x", "no option"),
        ("total_steps=lots", "must be of type int"),
        ("device=cuda:99", "Use device=cpu"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command("resume", RUN, change)
    with pytest.raises(SystemExit, match="it is one of ppo"):
        small("a2c")
    assert contents(RUN) == before


def test_a_finished_run_whose_checkpoints_were_deleted_is_not_trained_over(small, command):
    shutil.rmtree(small() / "checkpoints")
    before = contents(RUN)
    small()
    with pytest.raises(SystemExit, match="no checkpoint left"):
        command("resume", RUN, "total_steps=999")
    assert contents(RUN) == before


def test_a_requeued_run_needs_its_init_from_no_more(small, stopped):
    small(run_dir="first")
    stopped("ppo", "init_from=first")
    with pytest.raises(SystemExit, match="neither a checkpoint"):
        small("ppo", "init_from=.")
    shutil.rmtree("first")
    assert summary(small("ppo", "init_from=first", "threads=2"))["steps"] == 640


def test_a_run_from_a_gpu_goes_on_here(stopped, command):
    saved = config(stopped()) | {"device": "cuda:3", "threads": 999}
    (RUN / "config.yaml").write_text(yaml.safe_dump(saved))
    assert "from step 224" in command("resume", RUN)
    assert config(RUN)["threads"] == 1


def test_two_live_processes_never_share_a_folder_and_a_dead_one_blocks_nobody(small, command):
    endless = ("ppo", "total_steps=1e9", "compile=false", "checkpoint_steps=32")
    process = in_background(small, *endless)
    try:
        wait_until(lambda: any(RUN.glob("checkpoints/checkpoint-*")))
        for attempt in (lambda: small(*endless), lambda: command("resume", RUN)):
            with pytest.raises(SystemExit, match="Another process is training"):
                attempt()
    finally:
        process.kill()
        process.join()
    assert runs.resume(RUN, total_steps=column(RUN, "step")[-1] + 128)["steps"] > 128


def test_an_edited_recipe_continues_its_own_run_and_the_stock_one_does_not(
    small, command, monkeypatch
):
    def script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(name, run_name="__main__")

    text = Path(ppo.__file__).read_text()
    Path("same.py").write_text(text)
    Path("mine.py").write_text(text.replace("run.batches(collector)", "collector"))
    script("mine.py", *SMALL_RUNS["ppo"], "eval.every=0", "run_dir=run")
    before = contents(RUN)
    for attempt in (small, lambda: command("resume", RUN, "total_steps=999")):
        with pytest.raises(SystemExit, match=r"made by the script mine\.py"):
            attempt()
    with pytest.raises(SystemExit, match="has finished"):
        script("mine.py", "resume", "run")
    assert contents(RUN) == before
    Path("mine.py").write_text(text + "# Edited again.\n")
    script("mine.py", "resume", "run", "total_steps=704")
    assert column(RUN, "step") == [*EVERY_ROW, 704]
    script("same.py", *SMALL_RUNS["ppo"], "eval.every=0", "run_dir=stock")
    assert runs.resume("stock", total_steps=704)["steps"] == 704


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "manifest"])
def test_a_damaged_newest_checkpoint_is_reported_and_an_older_one_used(
    stopped, command, caplog, damage
):
    newest = max(stopped("ppo", "checkpoint_steps=96").glob("checkpoints/*"))
    (file,) = newest.glob("manifest.json" if damage == "manifest" else "components/*model/*.npz")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 255
    file.unlink() if damage == "remove" else file.write_bytes(
        data if damage == "flip" else data[:99]
    )
    assert runs.evaluate(RUN, gif=False).step == 192 and newest.exists()
    assert "from step 192" in command("resume", RUN)
    assert "checkpoint-000000000224 is damaged" in caplog.text
    assert column(RUN, "step") == EVERY_ROW and any(RUN.glob("checkpoints/damaged-*224*"))


def test_a_run_whose_only_checkpoint_is_damaged_is_not_started_over(stopped, small):
    (file,) = stopped().glob("checkpoints/*/manifest.json")
    file.write_text("")
    before = contents(RUN)
    with pytest.raises(SystemExit, match=r"is damaged .*none older"):
        small()
    assert contents(RUN) == before


def test_a_full_disk_stops_the_run_and_loses_nothing_older(small, command, monkeypatch):
    save = np.savez

    def fill(path, **arrays):
        save(path, **arrays)
        if "000000000288" in str(path):
            with (RUN / "metrics.csv").open("a") as file:
                file.write("32")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill)
        with pytest.raises(SystemExit, match=r"(?s)No space left.*from checkpoint-000000000192"):
            small("ppo", "checkpoint_steps=96")
    assert len(list(RUN.glob("checkpoints/*"))) == 2
    command("resume", RUN)
    assert column(RUN, "step") == EVERY_ROW


def test_a_run_on_workers_resumes(small, stopped, command):
    stopped("a2c", "workers.backend=process")
    command("resume", RUN)
    assert column(RUN, "step") == EVERY_ROW
    assert runs.evaluate(RUN, gif=False).eval_return == pytest.approx(
        summary(RUN)["eval_return"], rel=1e-3
    )


@pytest.mark.parametrize("name", sorted(x.name for x in Path(__file__).parents[1].glob("stored/*")))
def test_a_stored_run_of_each_format_evaluates_exports_plots_and_goes_on(command, name, caplog):
    old = Path(__file__).parents[1] / "stored" / name
    shutil.copytree(old, RUN)
    assert runs.evaluate(RUN, gif=False).eval_return == pytest.approx(
        summary(old)["eval_return"], rel=1e-3
    )
    assert runs.export(RUN).exists() and runs.plot(RUN).rows[0]["steps"] == summary(old)["steps"]
    assert "has finished" in command("resume", RUN)
    command("resume", RUN, f"total_steps={2 * summary(old)['steps']}")
    assert "WARNING" not in caplog.text
    kept = rows(old)
    assert [{k: row[k] for k in kept[0]} for row in rows(RUN)[: len(kept)]] == kept
    assert column(RUN, "step")[-1] == summary(RUN)["steps"] == 2 * summary(old)["steps"]
    if "epochs" in kept[0]:  # A row of A2C has the mean rate of many batches.
        assert column(RUN, "lr")[len(kept)] == pytest.approx(
            config(old)["lr"] * (1 + config(old)["lr_end"]) / 2
        )
    if "lr" in kept[0]:
        assert stored(RUN, "learner")["count"] == 2 * stored(old, "learner")["count"]
