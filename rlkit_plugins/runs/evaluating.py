"""Evaluates a checkpoint as its run would."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torchrl.collectors import bootstrap_estimate

from rlkit_plugins.console import score_text
from rlkit_plugins.errors import UsageError
from rlkit_plugins.runs.opening import opened
from rlkit_plugins.training.config import check_ranges, set_option
from rlkit_plugins.training.judging import Judge

_RESAMPLES = 5000


@dataclass(frozen=True, repr=False)
class EvalResult:
    """For several groups of agents, ``returns`` and ``interval`` are dicts by group.

    Attributes:
        step: the checkpoint's.
        results: the entries that ``summary.json`` would have, such as ``"eval_return"``.
        returns: each episode's raw return.
        interval: the 95% bootstrap confidence interval of their mean.
        gif: the file that was written, if any.
    """

    step: int
    results: dict[str, Any]
    returns: Any
    interval: Any
    gif: Path | None
    report: str

    @property
    def eval_return(self) -> Any:
        return self.results["eval_return"]

    def __repr__(self) -> str:
        return self.report


def evaluate(
    run: str | Path,
    *,
    checkpoint: str | int = "last",
    episodes: int | None = None,
    seed: int | None = None,
    actions: str = "auto",
    max_steps: int | None = None,
    gif: bool | str | Path = True,
    device: str | None = None,
    trust_code: bool = False,
) -> EvalResult:
    """Play a checkpoint's policy with frozen normalisers.

    By default, that of a finished run repeats its final evaluation.

    Args:
        run: a run folder, or one checkpoint.
        checkpoint: ``"last"``, ``"best"`` or a step.
        episodes: at least this many. As many as in the run's final evaluation by default.
        seed: for other episodes than the run's own seed gives.
        actions: ``"greedy"`` or ``"sampled"``, in place of the run's own ``eval.actions``.
        max_steps: where to cut an episode that has no time limit, in place of ``eval.max_steps``.
        gif: where to write one, or False. By default it goes into the run's ``evaluations/``.
        trust_code: import the code that the run's config names, whatever it is.
    """
    if episodes is not None and not (isinstance(episodes, int) and 2 <= episodes <= 1_000_000):
        raise UsageError(f"episodes={episodes} must be a whole number, at least 2 and at most 1e6.")
    changes = {} if device is None else {"device": device}
    path = None if isinstance(gif, bool | None) else Path(gif).expanduser().absolute()
    with opened(run, checkpoint, trust_code, changes) as (
        config,
        env,
        model,
        step,
        folder,
        lengths,
    ):
        if seed is not None:
            set_option(config, "seed", seed)
        if actions != "auto":
            set_option(config, "eval.actions", actions)
        if max_steps is not None:
            set_option(config, "eval.max_steps", max_steps)
        check_ranges(config)
        config.eval.gif_steps = config.eval.gif_steps or type(config.eval)().gif_steps
        if gif is True:
            path = folder / "evaluations" / f"step_{step:010d}.gif"
        judge = Judge(config, env, model)
        env.close()  # Some simulators allow only one instance at a time.
        try:
            evaluation = judge.final(step, lengths, episodes)
            filmed = path is not None and judge.write_gif(path, step)
        finally:
            judge.close()
    returns = {group: list(values) for group, values in evaluation.returns.items()}
    intervals = {group: _interval(values) for group, values in returns.items()}
    lines = [f"Checkpoint at step {step:,}; actions: {evaluation.results['eval_actions']}"]
    lines.append(evaluation.report)
    for group, (low, high) in intervals.items():
        whose = f" of {group}" if len(intervals) > 1 else ""
        lines.append(
            f"95% confidence interval of the mean{whose}: {score_text(low, high, between=' to ')}"
        )
    lines += [f"Wrote {path}"] * filmed
    several = len(returns) > 1
    return EvalResult(
        step,
        evaluation.results,
        returns if several else next(iter(returns.values())),
        intervals if several else next(iter(intervals.values())),
        path if filmed else None,
        "\n".join(lines),
    )


def _interval(returns: list[float]) -> tuple[float, float]:
    estimate = bootstrap_estimate(
        torch.tensor(returns),
        statistic="mean",
        num_resamples=_RESAMPLES,
        generator=torch.Generator().manual_seed(0),
    )
    return float(estimate["ci_low"]), float(estimate["ci_high"])
