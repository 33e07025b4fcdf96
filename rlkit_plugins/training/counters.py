"""How far a run has come: its steps, its time, and its place in the schedules."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rlkit_plugins.training.config import RunConfig


@dataclass
class Counters:
    """What a checkpoint keeps of that.

    Attributes:
        score: of the latest periodic evaluation.
        eval_steps, eval_seconds: what the periodic evaluations have taken.
    """

    step: int = 0
    batches: int = 0
    seconds: float = 0.0
    warm_up_seconds: float = 0.0
    steady_steps: int = 0
    steady_seconds: float = 0.0
    score: float | None = None
    eval_steps: int = 0
    eval_seconds: float = 0.0
    last_eval_steps: int = 0

    def share_done(self, config: RunConfig) -> float:
        """Return how far the schedules have come, from 0 to 1, in a run of the present length."""
        of_batches = self.batches / (config.total_batches or math.inf)
        return min(1.0, max(self.step / config.total_steps, of_batches))

    def used_up(self, config: RunConfig) -> bool:
        return self.step >= config.total_steps or self.batches >= (config.total_batches or math.inf)


class Stopwatch:
    """Keeps the times in ``counters``. A process's first batch is warm-up, not steady state."""

    def __init__(self, counters: Counters) -> None:
        self._counters, self._lap = counters, time.perf_counter()
        self._started = self._lap - counters.seconds
        self._first_rate: float | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def warm(self) -> bool:
        return self._first_rate is not None

    @property
    def steps_per_second(self) -> float:
        counters = self._counters
        if counters.steady_steps:
            return counters.steady_steps / counters.steady_seconds
        return self._first_rate or counters.step / max(counters.seconds, 1e-9)

    def lap(self, steps: int) -> None:
        counters, now = self._counters, time.perf_counter()
        if self.warm:
            counters.steady_steps += steps
            counters.steady_seconds += now - self._lap
        else:
            counters.warm_up_seconds += now - self._lap
            self._first_rate = steps / (now - self._lap)
        counters.seconds, self._lap = now - self._started, now

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block out of the rate, though not out of ``seconds``."""
        start = time.perf_counter()
        yield
        self._lap += time.perf_counter() - start
