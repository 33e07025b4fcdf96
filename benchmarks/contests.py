"""Times short calls in turn, in one process."""

import timeit
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import torch

_IN_A_SECOND = {"µs": 1e6, "ms": 1e3}


class Contest(NamedTuple):
    """Calls that do the same work on ``items`` things. The first is ours."""

    name: str
    calls: dict[str, Callable[[], object]]
    items: int = 1
    unit: str = "µs"


def median_times(contest: Contest, device: str, repeats: int, seconds: float) -> dict[str, float]:
    """Return each side's median time for one item, on one thread."""
    torch.set_num_threads(1)

    def time(call: Callable[[], object], count: int) -> float:
        def run() -> None:
            for _ in range(count):
                call()
            if device != "cpu":
                torch.cuda.synchronize()

        return timeit.timeit(run, number=1) / count

    times: dict[str, list[float]] = {side: [] for side in contest.calls}
    # A CUDA graph is captured at its third call. A whole process has only files to warm.
    warm_ups = 1 if contest.unit == "ms" else 2 if device == "cpu" else 5
    warm = {
        side: min(time(call, 1) for _ in range(warm_ups)) for side, call in contest.calls.items()
    }
    for _ in range(repeats):
        for side, call in contest.calls.items():
            times[side].append(time(call, 1 + int(seconds / warm[side])))
    scale = _IN_A_SECOND[contest.unit] / contest.items
    return {side: scale * median(values) for side, values in times.items()}
