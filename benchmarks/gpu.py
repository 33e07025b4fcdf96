"""Measures the GPU goals, runs the CUDA tests and trains each tuned preset, within ten minutes."""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import score_results
from benchmarks.results import hardware
from benchmarks.scores import TASKS, Outcome, train

# LeanRL's published HalfCheetah rate is for the work of wide-1-env.
_GOALS = ("step-tag", "wide-1-env", "ppo-pong")
_SHARE_FOR_GOALS = 0.45


def _passes(arguments: list[str], deadline: float) -> bool:
    try:
        command = [sys.executable, "-m", *arguments]
        return not subprocess.run(command, timeout=deadline - time.monotonic()).returncode
    except subprocess.TimeoutExpired:
        print(f"Out of time: {' '.join(arguments)}", flush=True)
        return False


def _trained(name: str, arguments: argparse.Namespace, deadline: float) -> Outcome | None:
    short = [f"total_steps={arguments.steps}", "eval.gif_steps=0"] if arguments.steps else []
    try:
        left = deadline - time.monotonic()
        outcome = train(TASKS[name], 0, arguments.device, *short, timeout=left)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        print(f"{name}: {error}", flush=True)
        return None
    outcome.alone = False
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=10, help="what is left then is cut off")
    parser.add_argument("--steps", type=int, help="a trial: this many steps for each preset")
    parser.add_argument("--write", type=Path, default="runs/gpu", help="the folder for results")
    arguments = parser.parse_args()
    began, seconds = time.monotonic(), 60 * arguments.minutes
    machine = hardware(arguments.device)

    options = ["--device", arguments.device, "--repeats", "1", "--write", str(arguments.write)]
    options += ["--batches", "2"] if arguments.steps else []
    deadline = began + _SHARE_FOR_GOALS * seconds
    passed = {row: _passes(["benchmarks", row, *options], deadline) for row in _GOALS}

    # Nothing is timed from here on, so all of it runs at once.
    deadline, names = began + seconds, [name for name, task in TASKS.items() if task.tuned]
    with ThreadPoolExecutor(len(names) + 1) as pool:
        tests = pool.submit(_passes, ["pytest", "-m", "cuda"], deadline)
        outcomes = list(pool.map(lambda name: _trained(name, arguments, deadline), names))
    passed["tests"] = tests.result()
    print(score_results.HEADER)
    for name, outcome in zip(names, outcomes, strict=True):
        aim = None if arguments.steps else TASKS[name].aim
        passed[name] = outcome is not None and (aim is None or outcome.score >= aim)
        if outcome is not None:
            print(score_results.table_line(name, [outcome]))
            score_results.write(arguments.write, machine, name, [outcome])
    print(f"{time.monotonic() - began:.0f} s on {machine}. The results are in {arguments.write}.")
    if failed := [name for name, good in passed.items() if not good]:
        sys.exit(f"Failed or fell short: {', '.join(failed)}")


if __name__ == "__main__":
    main()
