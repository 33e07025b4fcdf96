"""Draws ``curves.png`` from ``metrics.csv``."""

import csv
from pathlib import Path

import numpy as np

_PANELS = {
    "episode_return": "return",
    "entropy": "policy entropy",
    "loss_critic": "value loss",
    "kl": "KL from the acting policy",
}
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
    for axes, (name, label) in zip(
        figure.subplots(2, 2, sharex=True).flat, _PANELS.items(), strict=True
    ):
        steps, values = column(name)
        axes.plot(steps, values, ".", color="C0", alpha=0.3, markersize=3)
        axes.plot(steps, moving_average(values, _SMOOTHING), color="C0", label="training")
        if name == "episode_return":
            axes.plot(*column("eval_return"), "o", color="C1", label="evaluation")
            axes.legend(loc="lower right")
        axes.set_title(label)
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("env steps", fontsize="medium")
    figure.savefig(image, dpi=100)
