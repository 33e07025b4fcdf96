"""Times short calls in turn, in one process."""

import timeit
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import torch


class Contest(NamedTuple):
    """Calls that do the same work on ``items`` things. The first is ours."""

    name: str
    calls: dict[str, Callable[[], object]]
    items: int = 1


def microseconds(contest: Contest, device: str, repeats: int, seconds: float) -> dict[str, float]:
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
    warm_ups = 2 if device == "cpu" else 5  # A CUDA graph is captured at its third call.
    warm = {
        side: min(time(call, 1) for _ in range(warm_ups)) for side, call in contest.calls.items()
    }
    for _ in range(repeats):
        for side, call in contest.calls.items():
            times[side].append(time(call, 1 + int(seconds / warm[side])))
    return {side: 1e6 * median(values) / contest.items for side, values in times.items()}
