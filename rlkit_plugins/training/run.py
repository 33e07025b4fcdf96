"""All that happens around a recipe's loop: logs, evaluation, checkpoints and the final report."""

import math
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from tensordict import TensorDictBase
from torch import nn
from torchrl.envs import TransformedEnv

from rlkit_plugins.errors import UsageError
from rlkit_plugins.modules import ActorCritic
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.checkpoints import FORMAT_VERSION, load_checkpoint, save_checkpoint
from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.curves import draw_curves
from rlkit_plugins.training.evaluation import Evaluator
from rlkit_plugins.training.folder import RunFolder
from rlkit_plugins.training.gif import write_gif
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.log import Log, Milestones
from rlkit_plugins.training.progress import Progress
from rlkit_plugins.training.scores import Episode, mean
from rlkit_plugins.training.transform_state import TransformState

_PERIODIC, _FINAL, _GIF = range(3)  # Each has its own seeds, apart from those of training.


class Run:
    """The context of a training loop, given a config from ``prepare``.

    Entering it loads ``init_from`` and creates the run folder. Leaving it saves a checkpoint,
    evaluates the final policy, writes the summary, curves and GIF, and closes the env.

    Args:
        acting: a slow copy of ``model`` that collects. It is saved too, and starts from the same
            ``init_from`` weights.

    Attributes:
        step: env steps so far.
        reached_target: an evaluation has reached ``target_return``.
        summary: the contents of ``summary.json``, once the run has ended.
    """

    def __init__(
        self,
        config: RunConfig,
        *,
        model: ActorCritic,
        env: TransformedEnv,
        learner: Learner,
        acting: nn.Module | None = None,
    ) -> None:
        self._config, self._total_steps = config, config.total_steps
        self._model, self._env = model, env
        self._parts: dict[str, Any] = {
            "model": model,
            "transforms": TransformState(env),
            "learner": learner,
        }
        if acting is not None and acting is not model:
            self._parts["acting"] = acting
        self._evaluator = Evaluator(config, env, model.policy)
        self._log, self._milestones = Log(), Milestones(config.milestones)
        self._can_render = config.eval.gif_steps > 0
        self.step = self._batches = 0
        self.reached_target = False
        self.summary: dict[str, Any] = {}

    def __enter__(self) -> Self:
        if self._config.init_from is not None:
            self._start_from(self._config.init_from)
        self._folder = RunFolder(self._config)
        print(f"Training on {self._config.env.id} ({self._config.device}) in {self._folder.path}")
        self._progress = Progress(self._total_steps)
        self._started = self._saved = self._drawn = self._lap = time.perf_counter()
        self._warm_up_seconds = self._steady_seconds = 0.0
        self._steady_steps = 0
        return self

    def _start_from(self, checkpoint: str) -> None:
        parts = {name: self._parts[name] for name in ("model", "transforms")}
        saved = load_checkpoint(checkpoint, **parts)["config"]
        if "acting" in self._parts:
            self._parts["acting"].load_state_dict(self._model.state_dict())
        # Weights of the right shapes can still belong to another function.
        for name, value in asdict(self._config.network).items():
            if name != "log_std" and (old := saved["network"].get(name, value)) != value:
                raise UsageError(f"{checkpoint} has network.{name}={old}, and this run {value}.")

    def schedule(self, start: float, end_share: float) -> float:
        """Return the value that falls linearly from ``start`` to ``start * end_share``."""
        return start * (1 + (end_share - 1) * min(1.0, self._share_done))

    @property
    def _share_done(self) -> float:
        return max(
            self.step / self._total_steps, self._batches / (self._config.total_batches or math.inf)
        )

    @property
    def finished(self) -> bool:
        """Whether the run has used up its steps or batches, or reached its target."""
        return self.reached_target or self._share_done >= 1

    @property
    def steps_per_second(self) -> float:
        """The rate of the loop, without its first batch, evaluations or pictures."""
        if self._steady_steps:
            return self._steady_steps / self._steady_seconds
        return self.step / self._warm_up_seconds

    def record(self, batch: TensorDictBase, stats: Mapping[str, float]) -> None:
        """Log a batch that has been learned from, and evaluate or checkpoint if it is time."""
        config, steps, now = self._config, batch.batch_size.numel(), time.perf_counter()
        if self.step:
            self._steady_steps += steps
            self._steady_seconds += now - self._lap
        else:
            self._warm_up_seconds = now - self._lap
        episodes_before = self._log.episodes
        self.step, self._batches, self._lap = self.step + steps, self._batches + 1, now
        self._log.add(batch, stats)
        self._announce(self._log.settled_return, "the recent training return")

        evaluated = []
        due = _crossed(config.eval.every, self.step - steps, self.step)
        if due and config.eval.start <= self.step and not self.finished:
            evaluated = self._evaluate(config.eval.episodes, _PERIODIC)
            score = statistics.fmean(episode.score for episode in evaluated)
            self.reached_target = config.target_return is not None and score >= config.target_return
        if evaluated or self._log.steps >= config.log_steps:
            self._write_row(now, evaluated)
        if _crossed(config.eval.gif_every, self.step - steps, self.step) or _crossed(
            config.eval.gif_every_episodes, episodes_before, self._log.episodes
        ):
            self._write_gif(self._folder.path / "gifs" / f"step_{self.step:010d}.gif")
        if now - self._saved >= config.checkpoint_seconds:
            self._save()

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._lap += time.perf_counter() - start

    def _evaluate(self, episodes: int, purpose: int) -> list[Episode]:
        with self._off_the_clock():
            played = self._evaluator(episodes, self._seed(purpose))
        self._announce(mean(episode.score for episode in played), "the evaluation return")
        return played

    def _announce(self, score: float | None, what: str) -> None:
        for line in self._milestones.passed(score, what, self.step):
            self._progress.write(line)

    def _write_row(self, now: float, evaluated: list[Episode]) -> None:
        row = {"step": self.step, "seconds": now - self._started, **self._log.take_row(evaluated)}
        self._folder.append_metrics(row)
        self._progress.show(self.step, self.steps_per_second, self._log.recent_return)
        if now - self._drawn >= self._config.curves_seconds:
            self._draw_curves(f"{self.step:,} steps so far")

    def _draw_curves(self, remark: str) -> None:
        title = f"{self._config.env.id}, seed {self._config.seed}: {remark}"
        with self._off_the_clock():
            draw_curves(self._folder.metrics, self._folder.path / "curves.png", title)
        self._drawn = time.perf_counter()

    def _write_gif(self, path: Path) -> None:
        if not self._can_render:
            return
        with self._off_the_clock():
            try:
                write_gif(path, self._config, self._env, self._model.policy, self._seed(_GIF))
            except Exception as error:
                # Renderers need displays and drivers that training does not. The run stands.
                self._progress.write(f"No GIF, as the env could not render: {error}")
                self._can_render = False

    def _seed(self, purpose: int) -> int:
        return derive_seeds(1, self._config.seed, purpose, self.step)[0]

    def _save(self) -> None:
        save_checkpoint(self._folder.path, self.step, asdict(self._config), **self._parts)
        self._saved = time.perf_counter()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._log.steps:
                self._write_row(time.perf_counter(), [])
            self._progress.close()
            if self.step and (kind is None or kind is KeyboardInterrupt):
                self._save()
            if self.step and kind is None:
                self._report()
        finally:
            self._evaluator.close()
            self._env.close(raise_if_closed=False)

    def _report(self) -> None:
        config, folder = self._config, self._folder
        played = self._evaluate(config.eval.final_episodes, _FINAL)
        scores = [episode.score for episode in played]
        self.summary = {
            "format_version": FORMAT_VERSION,
            "steps": self.step,
            "seconds": time.perf_counter() - self._started,
            "warm_up_seconds": self._warm_up_seconds,
            "steps_per_second": self.steps_per_second,
            "eval_return": statistics.fmean(scores),
            "eval_return_std": statistics.stdev(scores),
            "eval_episodes": len(scores),
            "eval_actions": self._evaluator.actions,
            "eval_success_rate": mean(episode.success for episode in played),
            "milestones": self._milestones.steps,
        }
        folder.write_summary(self.summary)
        print(
            "Evaluation return {eval_return:.1f} ± {eval_return_std:.1f} over {eval_episodes} "
            "episodes, after {steps:,} steps at {steps_per_second:,.0f} steps/s".format(
                **self.summary
            )
        )
        self._draw_curves(f"evaluation {statistics.fmean(scores):.1f}")
        self._write_gif(folder.path / "policy.gif")


def _crossed(every: int, before: int, after: int) -> bool:
    """Whether a count has passed a multiple of ``every``. With 0 it never has."""
    return every > 0 and after // every > before // every
