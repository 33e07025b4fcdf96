"""Runs the benchmarks and prints a Markdown table."""

import argparse
import dataclasses
import pkgutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import score_results
from benchmarks.measure import Contender, Measurement
from benchmarks.results import HEADER, Line, hardware, write
from benchmarks.rows import PART_ROWS, REPORTS, ROWS, Row
from benchmarks.scores import TASKS, Outcome, train


def run_row(row: Row, device: str, repeats: int) -> dict[str, list[Measurement]]:
    """Measure the sides in turn. The first round tries every setting, and the rest the best.

    The simulator alone is in no ratio, and runs once.
    """
    results: dict[str, list[Measurement]] = {side.label: [] for side in row.sides}
    best: dict[str, Contender] = {}
    with ExitStack() as stack:
        for side in row.sides:
            tried = []
            for setting in side.settings:
                contender = Contender(side.function, row.work, device, setting)
                stack.callback(contender.close)
                tried.append((contender(), contender))
                print(f"  {side.label} {setting or ''}: {tried[-1][0].value:,.0f}", file=sys.stderr)
            first, best[side.label] = max(tried, key=lambda pair: pair[0].value)
            results[side.label].append(first)
        best.pop("simulator alone", None)
        for _ in range(repeats - 1 if row.unit == "steps/s" else 0):
            for label, contender in best.items():
                results[label].append(contender())
                print(f"  {label}: {results[label][-1].value:,.0f}", file=sys.stderr)
    return results


def table_lines(name: str, row: Row, results: dict[str, list[Measurement]]) -> Iterator[Line]:
    values = {label: median(run.value for run in runs) for label, runs in results.items()}
    peers = {
        side.label: values[side.label]
        for side in row.sides
        if side.label in values and side.is_peer
    }
    limit = values.get("simulator alone", row.limit)
    for label, runs in results.items():
        if label.startswith("ours"):
            line = Line(
                name, label.removeprefix("ours").lstrip(", "), row.unit, values[label], peers, limit
            )
            if runs[0].warm_up_seconds is not None:
                # Only a process's first run has its caches empty.
                line.warm_up_seconds, line.peak_mib = runs[0].warm_up_seconds, runs[0].peak_mib
            yield line


def part_lines(name: str, device: str, repeats: int, seconds: float = 0.15) -> Iterator[Line]:
    from benchmarks.contests import median_times

    for contest in pkgutil.resolve_name(f"benchmarks.{PART_ROWS[name]}")(device):
        (_, ours), *peers = median_times(contest, device, repeats, seconds).items()
        yield Line(name, contest.name, contest.unit, ours, dict(peers))


def _lines(name: str, arguments: argparse.Namespace) -> Iterator[Line]:
    if name in PART_ROWS:
        return part_lines(name, arguments.device, arguments.repeats)
    row = ROWS[name]
    work = dataclasses.replace(row.work, batches=arguments.batches or row.work.batches)
    row = dataclasses.replace(row, work=work)
    return table_lines(name, row, run_row(row, arguments.device, arguments.repeats))


def _measure(chosen: list[str], arguments: argparse.Namespace) -> None:
    lines: list[Line] = []
    print(HEADER)
    try:
        for name in chosen:
            lines += (measured := list(_lines(name, arguments)))
            print("".join(f"{line}\n" for line in measured), end="", flush=True)
    finally:
        # Only now, since a child process would report the memory of our imports as its own.
        if arguments.write and lines:
            write(arguments.write, hardware(arguments.device), lines, [*ROWS, *PART_ROWS])


def _train(chosen: list[str], arguments: argparse.Namespace) -> None:
    print(f"\n{score_results.HEADER}")
    finished: dict[str, list[Outcome]] = {}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        started = {
            name: [pool.submit(train, TASKS[name], x, arguments.device) for x in TASKS[name].seeds]
            for name in chosen
        }
        try:
            for name, futures in started.items():
                runs = [dataclasses.replace(x.result(), alone=arguments.jobs == 1) for x in futures]
                print(score_results.table_line(name, runs), flush=True)
                finished[name] = runs
        finally:
            pool.shutdown(cancel_futures=True)
            for name, runs in finished.items() if arguments.write else ():
                score_results.write(arguments.write, hardware(arguments.device), name, runs)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    speed = [*ROWS, *PART_ROWS, *REPORTS]
    about = f"rows, all by default: {', '.join(speed)}; tasks to train: {', '.join(TASKS)}"
    parser.add_argument("names", nargs="*", help=about)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batches", type=int, help="batches in each run of a row, at least 2")
    parser.add_argument("--jobs", type=int, default=1, help="runs of tasks at a time")
    parser.add_argument("--write", type=Path, help="a folder whose tables and charts to update")
    arguments = parser.parse_args()
    names, batches = arguments.names or speed, arguments.batches
    if unknown := set(names) - {*speed, *TASKS}:
        parser.error(f"there is no row or task {unknown.pop()!r}")
    if min(arguments.repeats, arguments.jobs) < 1 or (batches is not None and batches < 2):
        parser.error("--repeats and --jobs must be at least 1, and --batches at least 2")
    if rows := [name for name in (*ROWS, *PART_ROWS) if name in names]:
        _measure(rows, arguments)
    for name in (name for name in REPORTS if name in names):
        for text in pkgutil.resolve_name(f"benchmarks.{REPORTS[name]}")():
            print(text, flush=True)
    if tasks := [name for name in names if name in TASKS]:
        _train(tasks, arguments)


if __name__ == "__main__":
    main()
