"""Draws ``curves.png`` from ``metrics.csv``."""

import re
from array import array
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlkit_plugins.console import score_text
from rlkit_plugins.training.files import replacing
from rlkit_plugins.training.metrics import Columns

PANELS = {
    "episode_return": "return",
    "success_rate": "success rate",
    "entropy": "policy entropy",
    "loss_critic": "value loss",
    "eval_vs_random": "return against random opponents",
    "loss": "TD loss",
    "value": "mean action value",
    "kl": "KL from the acting policy",
    "episode_length": "episode length",
    "grad_norm": "gradient norm",
    "loss_objective": "policy loss",
}
_EVALUATED = {"episode_return": "eval_return", "success_rate": "eval_success_rate"}
DRAWN = {*PANELS, *_EVALUATED.values()}
SMOOTHING = 0.1
_MOST_POINTS = 5000
_WINDOWS = 20  # The average of a short run lags by at most a twentieth of it.


def moving_average(values: np.ndarray, weight: float) -> np.ndarray:
    """Return the exponential moving average that gives the newest value ``weight``."""
    averages, total, norm = array("d"), 0.0, 0.0
    for value in array("d", values.astype(float).tobytes()):
        total, norm = (1 - weight) * total + value, (1 - weight) * norm + 1
        averages.append(total / norm)
    return np.frombuffer(averages)


def points(metrics: Columns, name: str, axis: str = "step") -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y of the rows that have ``name``."""
    if name not in metrics or axis not in metrics:
        return np.empty(0), np.empty(0)
    known = np.isfinite(metrics[name])
    return metrics[axis][known], metrics[name][known]


def _add_legend(axes: Any, place: str) -> None:
    """Show a group's name as it is. matplotlib would hide ``_name``, and typeset ``$name$``."""
    lines = [line for line in axes.lines if not re.fullmatch(r"_child\d+", line.get_label())]
    if lines:
        legend = axes.legend(lines, [f" {line.get_label()}" for line in lines], loc=place)
        for text in legend.get_texts():
            text.set_parse_math(False)


def draw_curves(metrics: Columns, image: Path, title: str, final: Mapping[str, float]) -> None:
    """``final`` has the final evaluation's score for each column of returns."""
    # Imported here because it takes most of a second, and a Figure needs no display.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    column = partial(points, metrics)
    figure = Figure(figsize=(10, 6.5))
    figure.subplots_adjust(0.08, 0.08, 0.98, 0.89, wspace=0.2, hspace=0.25)
    figure.suptitle(title, parse_math=False)
    # A figure that each group of agents has is in the columns NAME/GROUP.
    columns = {name: [c for c in metrics if c.partition("/")[0] == name] for name in PANELS}
    # The return always has the first panel, and the next three that have data fill the rest.
    names = [
        n for n in PANELS if n == "episode_return" or any(column(c)[0].size for c in columns[n])
    ]
    for axes, name in zip(figure.subplots(2, 2, sharex=True).flat, names, strict=False):
        for index, own in enumerate(columns[name]):
            group, colour = own.partition("/")[2], f"C{index}"
            steps, values = column(own)
            if name.startswith("eval"):
                axes.plot(steps, values, "o-", color=colour, label=group)
                continue
            shown = slice(None, None, 1 + len(steps) // _MOST_POINTS)
            smooth = moving_average(values, max(SMOOTHING, 1 / (1 + len(values) / _WINDOWS)))
            axes.plot(steps[shown], values[shown], ".", color=colour, alpha=0.3, markersize=3)
            axes.plot(steps[shown], smooth[shown], color=colour, label=group or "training")
            if name in _EVALUATED:
                style = {"color": colour} if group else {"color": "C1", "label": "evaluation"}
                axes.plot(*column(own.replace(name, _EVALUATED[name], 1)), "o", **style)
            if own in final:
                label = f"final {group}".strip() + f": {score_text(final[own])}"
                star = {"markersize": 14, "color": colour if group else "C3", "label": label}
                axes.plot(metrics["step"][-1:], [final[own]], "*", **star)
        if name in _EVALUATED or len(columns[name]) > 1:
            _add_legend(axes, "best" if len(columns[name]) > 1 else "lower right")
        axes.set_title(PANELS[name])
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("env steps", fontsize="medium")
    with replacing(image) as draft:
        figure.savefig(draft, dpi=100)
