"""Runs the benchmarks and prints a Markdown table."""

import argparse
import dataclasses
import pkgutil
import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.measure import Measurement, measure
from benchmarks.rows import PART_ROWS, REPORTS, ROWS, Row


def run_row(row: Row, device: str, repeats: int) -> dict[str, list[Measurement]]:
    """Measure the sides in turn. The first round tries every setting, and the rest the best."""
    settings = {side.label: side.settings for side in row.sides}
    results: dict[str, list[Measurement]] = {side.label: [] for side in row.sides}
    for _ in range(repeats if row.unit == "steps/s" else 1):
        for side in row.sides:
            tried = []
            for setting in settings[side.label]:
                tried.append((measure(side.function, row.work, device, setting), setting))
                print(f"  {side.label} {setting or ''}: {tried[-1][0].value:,.0f}", file=sys.stderr)
            best, setting = max(tried, key=lambda pair: pair[0].value)
            settings[side.label] = [setting]
            results[side.label].append(best)
    return results


def table_lines(name: str, row: Row, results: dict[str, list[Measurement]]) -> Iterator[str]:
    values = {label: median(run.value for run in runs) for label, runs in results.items()}
    peers = [side.label for side in row.sides if side.is_peer]
    for label, runs in results.items():
        power = 1 if row.unit == "steps/s" else -1
        ratios = [f"{(values[label] / values[peer]) ** power:.2f}× {peer}" for peer in peers]
        timed = runs[0].warm_up_seconds is not None
        cells = [
            name,
            label,
            f"{values[label]:,.0f} {row.unit}",
            ", ".join(ratios) if label.startswith("ours") else "",
            f"{median(run.warm_up_seconds for run in runs):.1f} s" if timed else "",
            f"{median(run.peak_mib for run in runs):,.0f} MiB" if timed else "",
        ]
        yield f"| {' | '.join(cells)} |"


def part_lines(name: str, device: str, repeats: int, seconds: float = 0.15) -> Iterator[str]:
    from benchmarks.contests import microseconds

    for contest in pkgutil.resolve_name(f"benchmarks.{PART_ROWS[name]}")(device):
        (_, ours), *peers = microseconds(contest, device, repeats, seconds).items()
        ratios = ", ".join(f"{time / ours:.2f}× {peer} ({time:,.0f} µs)" for peer, time in peers)
        yield f"| {contest.name} | ours | {ours:,.0f} µs | {ratios} | | |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = [*ROWS, *PART_ROWS, *REPORTS]
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batches", type=int, help="batches in each run, at least 2")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"there is no row {unknown.pop()!r}")
    if arguments.repeats < 1 or (arguments.batches is not None and arguments.batches < 2):
        parser.error("--repeats must be at least 1, and --batches at least 2")
    print("| work | side | steady state | ratio | first batch | peak memory |\n" + "|---" * 6 + "|")
    for name in sorted(arguments.rows or names, key=names.index):
        if name in REPORTS:
            for line in pkgutil.resolve_name(f"benchmarks.{REPORTS[name]}")():
                print(line, flush=True)
            continue
        if name in PART_ROWS:
            for line in part_lines(name, arguments.device, arguments.repeats):
                print(line, flush=True)
            continue
        row = ROWS[name]
        work = dataclasses.replace(row.work, batches=arguments.batches or row.work.batches)
        row = dataclasses.replace(row, work=work)
        results = run_row(row, arguments.device, arguments.repeats)
        print("\n".join(table_lines(name, row, results)), flush=True)


if __name__ == "__main__":
    main()
