"""Shows steps a second, the recent return and the time left."""

import sys
import threading
import time

from tqdm import tqdm

from rlkit_plugins.console import score_text

_SECONDS_BETWEEN_LINES = 10


class _Bar(tqdm):
    pass


# tqdm's own lock is a named semaphore, which is reported as leaked after a kill.
_Bar.set_lock(threading.RLock())


class Progress:
    """A bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self, total_steps: int) -> None:
        self._total = total_steps
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self._bar = _Bar(total=total_steps, bar_format=layout, dynamic_ncols=True, disable=None)
        self._last_line = time.monotonic()

    def show(self, step: int, steps_per_second: float, recent_return: float | None) -> None:
        left = tqdm.format_interval(max(0, self._total - step) / steps_per_second)
        score = "-" if recent_return is None else score_text(recent_return)
        text = f"{step:,} steps, {steps_per_second:,.0f} steps/s, return {score}, {left} left"
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(min(step, self._total) - self._bar.n)
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    def write(self, line: str) -> None:
        """Print a line that stays, above the bar."""
        _Bar.write(line)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()
