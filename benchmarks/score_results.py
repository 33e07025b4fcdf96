"""Keeps the latest runs of each task, and writes the table and chart that the docs show."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.pages import Page
from benchmarks.scores import TASKS, Outcome

HEADER = "| task | command | seeds | steps | scores | aim | seconds |\n" + "|---" * 7 + "|"
_PREFACE = """# Scores

`python -m benchmarks TASK --write docs` trains a task and rewrites this page.
[Benchmarks](benchmarks.md#time-to-a-score) gives the method. Runs marked \\* shared the machine.

![Pong's score against time](scores.png)
"""
_PAGE = Page("scores", _PREFACE, HEADER)
_CHARTED = {"pong": "ours", "pong-sb3": "SB3"}


def table_line(name: str, runs: list[Outcome]) -> str:
    task = TASKS[name]
    command = task.command.replace("sb3", "python -m benchmarks.sb3_scores")
    steps = [f"{run.steps:,}" for run in runs]
    cells = [
        *(f"`{name}`", f"`{command}`", ", ".join(str(run.seed) for run in runs)),
        "; ".join(steps if len(set(steps)) > 1 else steps[:1]),
        "; ".join(f"{run.score:,.{1 if abs(run.score) > 1 else 2}f}{run.remark}" for run in runs),
        "" if task.aim is None else f"{task.aim:,}",
        f"{median(run.seconds for run in runs):,.1f}" + "\\*" * (not all(x.alone for x in runs)),
    ]
    return f"| {' | '.join(cells)} |"


def write(folder: Path, machine: str, name: str, runs: list[Outcome]) -> None:
    """Replace the runs of one task among the machine's in ``folder``."""
    saved = _PAGE.read(folder)
    unneeded = {} if name in _CHARTED else {"curve": []}
    machine = f"{machine}; torch {version('torch')}"
    own = saved.get(machine, {}) | {name: [asdict(run) | unneeded for run in runs]}
    saved[machine] = {task: own[task] for task in TASKS if task in own}
    tables = {
        title: {task: [Outcome(**run) for run in runs] for task, runs in tasks.items()}
        for title, tasks in saved.items()
    }
    _PAGE.write(folder, saved, {k: map(table_line, x, x.values()) for k, x in tables.items()})
    # One chart for each machine, whichever torch made a curve.
    machines: dict[str, dict[str, list[Outcome]]] = {}
    for title, tasks in tables.items():
        name = title.partition(";")[0]
        machines[name] = tasks | machines.get(name, {})
    with _PAGE.panels(folder, dict.fromkeys(machines, 3.5)) as panels:
        for title, axes in panels.items():
            _draw(axes, machines[title])


def _draw(axes: Any, tasks: dict[str, list[Outcome]]) -> None:
    for index, (name, label) in enumerate(_CHARTED.items()):
        for number, run in enumerate(x for x in tasks.get(name, ()) if x.curve):
            seconds, scores = zip(*run.curve, strict=True)
            minutes = [x / 60 for x in seconds]
            axes.plot(minutes, scores, f"C{index}", label=None if number else label)
    axes.set(xlabel="minutes since the process began", ylabel="Pong's score in training")
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()
