"""What to do with a run folder. ``rlkit resume``, ``eval``, ``plot`` and ``export`` call these."""

from rlkit_plugins.runs.evaluating import EvalResult, evaluate
from rlkit_plugins.runs.exporting import export
from rlkit_plugins.runs.plotting import Comparison, plot
from rlkit_plugins.runs.resuming import resume

__all__ = ["Comparison", "EvalResult", "evaluate", "export", "plot", "resume"]
