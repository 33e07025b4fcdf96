"""Measures one side in a process of its own, which sleeps while the others have their turn."""

import dataclasses
import importlib
import json
import os
import pkgutil
import resource
import subprocess
import sys
import tempfile
from typing import NamedTuple

from benchmarks.workloads import Workload


class Measurement(NamedTuple):
    value: float
    warm_up_seconds: float | None
    peak_mib: float


class Contender:
    """Each call runs ``function``, a name in this package, from the start."""

    def __init__(
        self, function: str, work: Workload, device: str, settings: dict[str, object]
    ) -> None:
        self._name = f"{function} with {settings}"
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        request = json.dumps([function, dataclasses.asdict(work), device, settings])
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.measure", request],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def __call__(self) -> Measurement:
        print(file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            self._log.seek(0)
            sys.exit(f"{self._name} failed:\n{self._log.read()}")
        return Measurement(*json.loads(line))

    def close(self) -> None:
        self._process.stdin.close()
        self._process.wait()
        self._process.stdout.close()
        self._log.close()


def _main() -> None:
    function, work, device, settings = json.loads(sys.argv[1])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if settings.pop("short_spin", False) or "ours" in function:
        # This shortens the spinning of idle OpenMP threads, which a peer may try too.
        importlib.import_module("rlkit_plugins.recipes")
    run = pkgutil.resolve_name(f"benchmarks.{function}")
    for _ in sys.stdin:
        result = run(Workload(**work), device, **settings)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps([*result, mib]), file=answers, flush=True)


if __name__ == "__main__":
    _main()
