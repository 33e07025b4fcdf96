"""Draws ``curves.png`` from ``metrics.csv``."""

import csv
from pathlib import Path

import numpy as np

_PANELS = {
    "episode_return": "return",
    "success_rate": "success rate",
    "entropy": "policy entropy",
    "loss_critic": "value loss",
    "kl": "KL from the acting policy",
    "episode_length": "episode length",
    "grad_norm": "gradient norm",
}
_EVALUATED = {"episode_return": "eval_return", "success_rate": "eval_success_rate"}
_SMOOTHING = 0.1


def moving_average(values: np.ndarray, weight: float) -> np.ndarray:
    """Return the exponential moving average that gives the newest value ``weight``."""
    averages, total, norm = [], 0.0, 0.0
    for value in values:
        total, norm = (1 - weight) * total + value, (1 - weight) * norm + 1
        averages.append(total / norm)
    return np.array(averages)


def draw_curves(metrics: Path, image: Path, title: str) -> None:
    # Imported here because it takes most of a second, and a Figure needs no display.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    with metrics.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))

    def column(name: str) -> np.ndarray:
        points = [(float(row["step"]), float(row[name])) for row in rows if row.get(name)]
        return np.array(points).reshape(-1, 2).T

    figure = Figure(figsize=(10, 6.5))
    figure.subplots_adjust(0.08, 0.08, 0.98, 0.89, wspace=0.2, hspace=0.25)
    figure.suptitle(title, parse_math=False)
    # The return always has the first panel, and the next three that have data fill the rest.
    names = [name for name in _PANELS if name == "episode_return" or column(name).size]
    for axes, name in zip(figure.subplots(2, 2, sharex=True).flat, names, strict=False):
        steps, values = column(name)
        axes.plot(steps, values, ".", color="C0", alpha=0.3, markersize=3)
        axes.plot(steps, moving_average(values, _SMOOTHING), color="C0", label="training")
        if name in _EVALUATED:
            axes.plot(*column(_EVALUATED[name]), "o", color="C1", label="evaluation")
            axes.legend(loc="lower right")
        axes.set_title(_PANELS[name])
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("env steps", fontsize="medium")
    # An image viewer that is left open never sees half a file.
    figure.savefig(draft := image.with_suffix(".tmp"), dpi=100, format="png")
    draft.replace(image)
