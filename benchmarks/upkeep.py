"""What logging and checkpoints cost a run, and whether its memory stays flat."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import psutil

from rlkit_plugins import cli
from rlkit_plugins.training import Run
from rlkit_plugins.training.finite import FiniteCheck
from rlkit_plugins.training.judging import Judge


def main() -> None:
    """Run a real command for a set time, and time ``Run``'s work, evaluation aside."""
    parser = argparse.ArgumentParser("python -m benchmarks.upkeep", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("command", nargs="+", help="such as: ppo preset=pong")
    arguments = parser.parse_args()
    spent, began, memory, process = [0.0], [], [], psutil.Process()

    def timed(function: Callable[..., Any], sign: int = 1) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            start = time.perf_counter()
            result = function(*given)
            spent[0] += sign * (time.perf_counter() - start)
            return result

        return call

    def record(run: Run, *given: Any) -> None:
        began.extend([] if began else [time.perf_counter()])
        timed_record(run, *given)
        if (took := time.perf_counter() - began[0]) >= arguments.seconds * (len(memory) + 1) / 10:
            memory.append(f"{process.memory_info().rss / 2**20:.0f}")
        if len(memory) == 10:
            print(f"{run.step:,} steps; logging and checkpoints took {spent[0] / took:.1%}")
            print(f"MiB after each tenth: {', '.join(memory)}")
            raise KeyboardInterrupt

    timed_record = timed(Run.record)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Run, "record", record),
        mock.patch.object(FiniteCheck, "__call__", timed(FiniteCheck.__call__)),
        mock.patch.object(Judge, "periodic", timed(Judge.periodic, sign=-1)),
        contextlib.suppress(SystemExit),
    ):
        endless = ["total_steps=1e10", "target_return=null", f"run_dir={folder}"]
        sys.argv = ["rlkit", *arguments.command, *endless]
        cli.main()


if __name__ == "__main__":
    main()
