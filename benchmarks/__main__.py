"""Runs the benchmarks and prints a Markdown table."""

import argparse
import dataclasses
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measure import Measurement, measure
from benchmarks.results import HEADER, Line, hardware, write
from benchmarks.rows import PART_ROWS, REPORTS, ROWS, Row


def run_row(row: Row, device: str, repeats: int) -> dict[str, list[Measurement]]:
    """Measure the sides in turn. The first round tries every setting, and the rest the best.

    The simulator alone is in no ratio, and runs once.
    """
    settings = {side.label: side.settings for side in row.sides}
    results: dict[str, list[Measurement]] = {side.label: [] for side in row.sides}
    for turn in range(repeats if row.unit == "steps/s" else 1):
        for side in (x for x in row.sides if not turn or x.label != "simulator alone"):
            tried = []
            for setting in settings[side.label]:
                tried.append((measure(side.function, row.work, device, setting), setting))
                print(f"  {side.label} {setting or ''}: {tried[-1][0].value:,.0f}", file=sys.stderr)
            best, setting = max(tried, key=lambda pair: pair[0].value)
            settings[side.label] = [setting]
            results[side.label].append(best)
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
                line.warm_up_seconds = median(run.warm_up_seconds for run in runs)
                line.peak_mib = median(run.peak_mib for run in runs)
            yield line


def part_lines(name: str, device: str, repeats: int, seconds: float = 0.15) -> Iterator[Line]:
    from benchmarks.contests import microseconds

    for contest in pkgutil.resolve_name(f"benchmarks.{PART_ROWS[name]}")(device):
        (_, ours), *peers = microseconds(contest, device, repeats, seconds).items()
        yield Line(name, contest.name, "µs", ours, dict(peers))


def _lines(name: str, arguments: argparse.Namespace) -> Iterator[Line]:
    if name in PART_ROWS:
        return part_lines(name, arguments.device, arguments.repeats)
    row = ROWS[name]
    work = dataclasses.replace(row.work, batches=arguments.batches or row.work.batches)
    row = dataclasses.replace(row, work=work)
    return table_lines(name, row, run_row(row, arguments.device, arguments.repeats))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = [*ROWS, *PART_ROWS, *REPORTS]
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batches", type=int, help="batches in each run, at least 2")
    parser.add_argument("--write", type=Path, help="a folder whose results.* files to update")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"there is no row {unknown.pop()!r}")
    if arguments.repeats < 1 or (arguments.batches is not None and arguments.batches < 2):
        parser.error("--repeats must be at least 1, and --batches at least 2")
    chosen, lines = sorted(arguments.rows or names, key=names.index), []
    print(HEADER)
    try:
        for name in (name for name in chosen if name not in REPORTS):
            lines += (measured := list(_lines(name, arguments)))
            print(*measured, sep="\n", flush=True)
    finally:
        # Only now, since a child process would report the memory of our imports as its own.
        if arguments.write and lines:
            write(arguments.write, hardware(arguments.device), lines, names)
    for name in (name for name in chosen if name in REPORTS):
        for text in pkgutil.resolve_name(f"benchmarks.{REPORTS[name]}")():
            print(text, flush=True)


if __name__ == "__main__":
    main()
