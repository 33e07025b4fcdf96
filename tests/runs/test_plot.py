import json
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image

from rlkit_plugins import runs


def write_run(name, returns, score=None, **options):
    (run := Path(name)).mkdir(parents=True)
    saved = {"env": {"id": "A$_$-v0"}, "gamma": 0.9, "epochs": 1, "run_dir": name, **options}
    (run / "config.yaml").write_text(yaml.safe_dump(saved))
    lines = [f"{100 * i},{i},{x},0.5,\n" for i, x in enumerate(returns, 1)]
    (run / "metrics.csv").write_text("step,seconds,episode_return,entropy,kl\n" + "".join(lines))
    if score is not None:
        (run / "summary.json").write_text(
            json.dumps({"steps": 300, "seconds": 3, "eval_return": score})
        )
    return run


def test_runs_that_differ_only_in_seed_are_one_line_with_a_band_and_one_row(command):
    write_run("sweep/0", [1, 2, 3], 10, seed=0, lr=0.1, threads=1)
    write_run("sweep/1", [3, "", 7], 20, seed=1, lr=0.1, threads=2)
    write_run("lr=2 é", [5], seed=0, lr=0.2)
    comparison = runs.plot("sweep", "lr=2 é", "sweep/0", smoothing=1)
    first, second = comparison.rows
    assert (first["group"], first["runs"], first["eval_return"]) == ("ppo A$_$-v0 lr=0.1", 2, 15)
    assert first["deviation"] == pytest.approx(50**0.5)
    assert (second["finished"], second["eval_return"]) == (0, None)
    by_step, by_time, entropy = comparison.figure.axes
    assert by_step.lines[0].get_xydata().tolist() == [[100, 2], [200, 3.5], [300, 5]]
    assert by_time.lines[0].get_xdata().tolist() == [1, 2, 3]
    band = {tuple(point) for point in by_step.collections[0].get_paths()[0].vertices}
    assert {(300, 3), (300, 7)} <= band and entropy.get_title() == "policy entropy"
    assert comparison._repr_png_().startswith(b"\x89PNG") and not Path("comparison.png").exists()
    assert "15.00" in command("plot", "sweep", "lr=2 é") and Image.open("comparison.png").width


def test_metrics_read_the_same_from_a_spreadsheet(rlkit):
    file = write_run("run", [1, 3]) / "metrics.csv"
    file.write_text(file.read_text() + "300,3,9", "utf-8-sig", newline="\r\n")
    line = runs.plot("run", smoothing=0.5).figure.axes[0].lines[0]
    assert line.get_ydata().tolist() == pytest.approx([1, 3.5 / 1.5, 10.75 / 1.75])


def test_a_copied_folder_counts_once(rlkit):
    shutil.copytree(write_run("runs/first", [1, 2, 3], 10, seed=0), "runs/backup")
    write_run("runs/second", [1, 2, 3], 40, seed=1)
    (row,) = runs.plot("runs").rows
    assert (row["runs"], row["eval_return"]) == (2, 25)
