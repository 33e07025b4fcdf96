"""Where a run's rows go: ``metrics.csv``, the loggers, the progress line and ``curves.png``."""

import gc
import time
from collections.abc import Mapping

from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.counters import Stopwatch
from rlkit_plugins.training.curves import DRAWN, draw_curves
from rlkit_plugins.training.folder import RunFolder
from rlkit_plugins.training.loggers import close_logger, open_logger
from rlkit_plugins.training.metrics import MetricsFile, read_metrics
from rlkit_plugins.training.progress import Progress

_USUAL_DRAWING_SECONDS = 0.5


class Outputs:
    """Writes each row to all of those. Making one changes nothing that the run has stored."""

    def __init__(self, config: RunConfig, folder: RunFolder, watch: Stopwatch, step: int) -> None:
        self._config, self._folder, self._watch = config, folder, watch
        self.metrics = MetricsFile(folder.path / "metrics.csv")
        self._loggers = [open_logger(name, config, folder.id, step) for name in config.loggers]
        self.progress = Progress(config.total_steps)
        self._next_drawing = time.perf_counter() + config.curves_seconds

    def write(self, step: int, row: Mapping[str, float | None], recent: float | None) -> None:
        self.metrics.append({"step": step, **row})
        for logger in self._loggers:
            logger.log_metrics({name: x for name, x in row.items() if x is not None}, step)
        self.progress.show(step, self._watch.steps_per_second, recent)
        if time.perf_counter() >= self._next_drawing:
            self.draw_curves(f"{step:,} steps so far")

    def draw_curves(self, remark: str, final: Mapping[str, float] | None = None) -> None:
        """``final`` has the final evaluation's score for each column of returns."""
        title = f"{self._config.env.id}, seed {self._config.seed}: {remark}"
        began = time.perf_counter()
        with self._watch.paused():
            if columns := read_metrics(self.metrics.path, DRAWN, strict=False):
                draw_curves(columns, self._folder.path / "curves.png", title, final or {})
            gc.collect()  # A figure is full of cycles, and would linger for many more.
        # A long run's curves take longer to draw, so they are drawn less often.
        stretch = max(1.0, (time.perf_counter() - began) / _USUAL_DRAWING_SECONDS)
        self._next_drawing = time.perf_counter() + stretch * self._config.curves_seconds

    def close(self, failed: bool) -> None:
        self.progress.close()
        for logger in self._loggers:
            close_logger(logger, failed)
