"""Takes one measurement in a process of its own, so that none affects another."""

import dataclasses
import importlib
import json
import os
import resource
import subprocess
import sys
from typing import NamedTuple

from benchmarks.workloads import Workload


class Measurement(NamedTuple):
    value: float
    warm_up_seconds: float | None
    peak_mib: float


def measure(function: str, work: Workload, device: str, settings: dict[str, object]) -> Measurement:
    """Our recipes shorten the spinning of idle OpenMP threads, and a peer may try that too."""
    settings, environment = dict(settings), dict(os.environ)
    if settings.pop("short_spin", False) or "ours" in function:
        environment.setdefault("GOMP_SPINCOUNT", "10000")
    request = json.dumps([function, dataclasses.asdict(work), device, settings])
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.measure", request],
        capture_output=True,
        text=True,
        env=environment,
    )
    if done.returncode:
        sys.exit(f"{function} with {settings} failed:\n{done.stderr}")
    return Measurement(*json.loads(done.stdout.splitlines()[-1]))


def _main() -> None:
    function, work, device, settings = json.loads(sys.argv[1])
    module, _, name = function.partition(".")
    run = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    result = run(Workload(**work), device, **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([*result, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


if __name__ == "__main__":
    _main()
