"""Compares runs in one picture and one table."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlkit_plugins.console import score_text
from rlkit_plugins.errors import UsageError
from rlkit_plugins.runs.grouping import AGAINST_STEPS, Record, group_runs, score_rows
from rlkit_plugins.training import files
from rlkit_plugins.training.curves import PANELS, SMOOTHING, moving_average, points
from rlkit_plugins.training.tables import aligned

_POINTS = 300


@dataclass(frozen=True, repr=False)
class Comparison:
    """It prints as its table, and a notebook shows its figure.

    Attributes:
        figure: a matplotlib ``Figure``.
        rows: the table, as one dict for each group.
        path: the picture's file, if one was written.
    """

    figure: Any
    rows: list[dict[str, Any]]
    path: Path | None

    def __repr__(self) -> str:
        cells = [[_cell(name, value) for name, value in row.items()] for row in self.rows]
        wrote = [] if self.path is None else [f"Wrote {self.path}"]
        return "\n".join([*aligned([list(self.rows[0]), *cells]), *wrote])

    def _repr_png_(self) -> bytes:
        self.figure.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def _cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return (
            f"{value:,.0f}"
            if name in ("steps", "seconds")
            else f"{value:,.2f}"
            if abs(value) >= 1
            else score_text(value)
        )
    return "-" if value is None else str(value)


def plot(
    *runs: str | Path, out: str | Path | None = None, smoothing: float = SMOOTHING
) -> Comparison:
    """Draw returns, entropy and losses, with the runs that differ only in their seed together.

    A line is the mean of its runs' moving averages, and its band reaches from the lowest to the
    highest. Nothing that the runs' configs name is imported.

    Args:
        runs: run folders, or folders of them.
        out: a file to write. Its suffix, such as ``.png`` or ``.pdf``, gives the format.
        smoothing: the weight of the newest row in a moving average; 1 smooths nothing.
    """
    if not runs:
        raise UsageError("Name at least one run folder.")
    if not (isinstance(smoothing, int | float) and 0 < smoothing <= 1):
        raise UsageError(f"smoothing={smoothing} must be above 0, and at most 1.")
    groups = group_runs(runs)
    figure = _figure(groups, smoothing)
    path = None if out is None else Path(out).expanduser()
    if path is not None:
        if path.suffix[1:].lower() not in ("png", "pdf", "svg", "jpg", "jpeg", "eps", "webp"):
            raise UsageError(f"out={path} must end in a picture's suffix, such as .png or .pdf.")
        with files.replacing(path) as draft:
            figure.savefig(draft)
    return Comparison(figure, list(score_rows(groups)), path)


def _panels(groups: dict[str, list[Record]]) -> list[tuple[str, str]]:
    """Return the column and the x axis of each panel."""
    filled = dict.fromkeys(
        name
        for records in groups.values()
        for record in records
        for name, values in record.metrics.items()
        if name.startswith("episode_return") or not np.isnan(values).all()
    )
    kinds = {name: name.partition("/")[0] for name in filled}
    returns = [name for name in filled if kinds[name] == "episode_return"] or ["episode_return"]
    others = [(name, "step") for kind in AGAINST_STEPS for name in filled if kinds[name] == kind]
    return [(name, axis) for name in returns for axis in ("step", "seconds")] + others


def _figure(groups: dict[str, list[Record]], smoothing: float) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter

    panels = _panels(groups)
    rows = math.ceil(len(panels) / 2)
    figure = Figure(figsize=(10, 3 * rows + 0.25 * len(groups)), layout="constrained")
    styles: list[dict[str, Any]] = [
        {"color": f"C{i}", "linestyle": ["-", "--", ":"][i // 10 % 3]} for i in range(len(groups))
    ]
    for place, (name, axis) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, 2, place)
        for records, style in zip(groups.values(), styles, strict=True):
            curves = [points(record.metrics, name, axis) for record in records]
            if smoothed := [(x, moving_average(y, smoothing)) for x, y in curves if len(x)]:
                grid, values = _on_one_grid(smoothed)
                marker = "o" if len(grid) == 1 else None
                axes.plot(grid, np.nanmean(values, 0), marker=marker, **style)
                band = np.nanmin(values, 0), np.nanmax(values, 0)
                axes.fill_between(grid, *band, color=style["color"], alpha=0.2, linewidth=0)
        kind, _, agents = name.partition("/")
        axes.set_title(PANELS[kind] + (f": {agents}" if agents else ""), parse_math=False)
        axes.set_xlabel("env steps" if axis == "step" else "seconds")
        if axis == "step":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    labels = [f"{label} ({len(x)} run{'s' * (len(x) > 1)})" for label, x in groups.items()]
    lines = [Line2D([], [], **style) for style in styles]
    for text in figure.legend(lines, labels, loc="outside upper center", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def _on_one_grid(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return some x values, and each curve there. A curve that has ended keeps its last value."""
    every = np.unique(np.concatenate([x for x, _ in curves]))
    grid = every[np.unique(np.linspace(0, len(every) - 1, _POINTS).astype(int))]
    return grid, np.array([np.interp(grid, x, y, left=np.nan) for x, y in curves])
