import tracemalloc

import pytest

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.metrics import MetricsFile, read_metrics

CLEAN = "step,seconds,episode_return,eval_return\n1024,0.5,1.5,\n2048,1.25,-2,7\n3072,2,,\n"
EDITS = {
    "clean": CLEAN,
    "no trailing cells": CLEAN.replace(",,\n", "\n").replace(",\n", "\n"),
    "no final newline": CLEAN.strip(),
    "a name added to the header": CLEAN.replace("eval_return", "eval_return,note"),
    "a column of text": CLEAN.replace("eval_return", "eval_return,note").replace(
        ",7", ',7,"a,\nb"'
    ),
    "a note with no name": CLEAN.replace(",7", ",7,good"),
    "a quoted word": CLEAN.replace(",7", ',7,"good" run'),
    "a column in front": "".join(f"x,{line}\n" for line in CLEAN.splitlines()),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "a spreadsheet's UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n",
    "a title": f"My run\n\n{CLEAN}",
    "capitals and spaces": CLEAN.replace("step,seconds", " Step , Seconds"),
    "thousands": CLEAN.replace("2048", '"2,048"').replace("1024", "1024.0"),
    "a total": f"{CLEAN}mean,1,2,3\n",
    "sorted": "\n".join([CLEAN.split()[0], *reversed(CLEAN.split()[1:])]),
}


def returns(path):
    columns = read_metrics(path, {"episode_return", "seconds"})
    return [[x if x == x else None for x in columns[name].tolist()] for name in columns]


@pytest.mark.parametrize("during_the_run", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_loses_a_row(tmp_path, edit, during_the_run):
    path = tmp_path / "metrics.csv"
    metrics = MetricsFile(path) if during_the_run else None
    path.write_bytes(EDITS[edit].encode())
    if metrics is None:
        (metrics := MetricsFile(path)).continue_from(3072)
    metrics.append({"step": 4096, "seconds": 3.0, "episode_return": 4.0, "new": 1})
    assert returns(path) == [[1024, 2048, 3072, 4096], [0.5, 1.25, 2, 3], [1.5, -2, None, 4]]
    text = path.read_text("utf-8")
    assert all(x in text for x in ("good", "a,\nb", "My run", "mean") if x in EDITS[edit])


def test_saving_an_older_copy_over_a_live_file_loses_no_row(tmp_path):
    metrics = MetricsFile(path := tmp_path / "metrics.csv")
    for step in (1, 2, 3, 4):
        if step == 2:
            older = path.read_bytes()
        if step == 4:
            path.write_bytes(older)
        metrics.append({"step": step, "seconds": step / 2})
    assert returns(path) == [[1, 2, 3, 4], [0.5, 1, 1.5, 2]]


def test_rows_past_the_checkpoint_move_to_a_file_of_their_own(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(CLEAN)
    MetricsFile(path).continue_from(1024)
    assert returns(path)[0] == [1024]
    assert returns(tmp_path / "metrics_abandoned.csv")[0] == [2048, 3072]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(CLEAN.replace("step", "Schritt"), "no column"), (CLEAN.replace(",7", ',"7'), "in line 3")],
)
def test_a_file_that_cannot_be_read_is_refused_or_during_a_run_set_aside(tmp_path, text, cause):
    live = MetricsFile(path := tmp_path / "metrics.csv")
    path.write_bytes(content := text.encode())
    with pytest.raises(UsageError, match=rf"metrics\.csv.*{cause}"):
        MetricsFile(path)
    live.append({"step": 4096, "seconds": 3.0})
    assert returns(path) == [[4096], [3]]
    assert [x.read_bytes() for x in tmp_path.glob("metrics_unreadable_*")] == [content]


def test_reading_keeps_only_the_numbers_that_are_asked_for(tmp_path):
    rows = [f"{step},1.5,{'0.25,' * 12}\n" for step in range(10_000)]
    (path := tmp_path / "metrics.csv").write_text(f"step,seconds,{'x,' * 12}\n" + "".join(rows))
    tracemalloc.start()
    MetricsFile(path).continue_from(10_000)
    columns = read_metrics(path, {"seconds"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert columns["seconds"].sum() == 15_000 and peak < 150 * len(rows)
