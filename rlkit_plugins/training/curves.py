"""Draws ``curves.png`` from ``metrics.csv``."""

from functools import partial
from pathlib import Path

import numpy as np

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
SMOOTHING = 0.1


def moving_average(values: np.ndarray, weight: float) -> np.ndarray:
    """Return the exponential moving average that gives the newest value ``weight``."""
    averages, total, norm = [], 0.0, 0.0
    for value in values.tolist():
        total, norm = (1 - weight) * total + value, (1 - weight) * norm + 1
        averages.append(total / norm)
    return np.array(averages)


def points(metrics: Columns, name: str, axis: str = "step") -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y of the rows that have ``name``."""
    if name not in metrics or axis not in metrics:
        return np.empty(0), np.empty(0)
    known = np.isfinite(metrics[name])
    return metrics[axis][known], metrics[name][known]


def draw_curves(metrics: Columns, image: Path, title: str) -> None:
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
            axes.plot(steps, values, ".", color=colour, alpha=0.3, markersize=3)
            axes.plot(
                steps, moving_average(values, SMOOTHING), color=colour, label=group or "training"
            )
            if name in _EVALUATED:
                style = {"color": colour} if group else {"color": "C1", "label": "evaluation"}
                axes.plot(*column(own.replace(name, _EVALUATED[name], 1)), "o", **style)
        if name in _EVALUATED or len(columns[name]) > 1:
            axes.legend(loc="best" if len(columns[name]) > 1 else "lower right")
        axes.set_title(PANELS[name])
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("env steps", fontsize="medium")
    with replacing(image) as draft:
        figure.savefig(draft, dpi=100)
