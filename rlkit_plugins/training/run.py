"""All that happens around a recipe's loop: logs, evaluation, checkpoints and the final report."""

import statistics
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict
from types import TracebackType
from typing import Any, Self

from tensordict import TensorDictBase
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
from rlkit_plugins.training.progress import Progress
from rlkit_plugins.training.scores import Scorekeeper

_PERIODIC, _FINAL, _GIF = range(3)  # Each has its own seeds, apart from those of training.
_RECENT_EPISODES = 32


class Run:
    """The context of a training loop, given a config from ``prepare``.

    Entering it loads ``init_from`` and creates the run folder. Leaving it saves a checkpoint,
    evaluates the final policy, writes the summary, curves and GIF, and closes the env.

    Attributes:
        step: env steps so far.
        reached_target: an evaluation has reached ``target_return``.
        summary: the contents of ``summary.json``, once the run has ended.
    """

    def __init__(
        self, config: RunConfig, *, model: ActorCritic, env: TransformedEnv, learner: Learner
    ) -> None:
        self._config, self._total_steps = config, config.total_steps
        self._model, self._env, self._learner = model, env, learner
        self._evaluator = Evaluator(config, env, model.policy)
        self._scorekeeper = Scorekeeper(env.batch_size.numel())
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self.step = 0
        self.reached_target = False
        self.summary: dict[str, Any] = {}

    def __enter__(self) -> Self:
        if self._config.init_from is not None:
            self._start_from(self._config.init_from)
        self._folder = RunFolder(self._config)
        print(f"Training on {self._config.env.id} ({self._config.device}) in {self._folder.path}")
        self._progress = Progress(self._total_steps)
        self._started = self._saved = self._lap = time.perf_counter()
        self._warm_up_seconds = self._steady_seconds = 0.0
        self._steady_steps = 0
        return self

    def _start_from(self, checkpoint: str) -> None:
        saved = load_checkpoint(checkpoint, model=self._model, transforms=self._env)["config"]
        # Weights of the right shapes can still belong to another function.
        for name, value in asdict(self._config.network).items():
            if name != "log_std" and (old := saved["network"].get(name, value)) != value:
                raise UsageError(f"{checkpoint} has network.{name}={old}, and this run {value}.")

    def schedule(self, start: float, end_share: float) -> float:
        """Return the value that falls linearly from ``start`` to ``start * end_share``."""
        return start * (1 + (end_share - 1) * min(1.0, self.step / self._total_steps))

    @property
    def steps_per_second(self) -> float:
        """The rate of collecting, learning and logging, without the first batch or evaluations."""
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
        self.step, self._lap = self.step + steps, now

        eval_return = None
        every = config.eval.every
        if (
            every
            and self.step // every > (self.step - steps) // every
            and config.eval.start <= self.step < self._total_steps
        ):
            eval_return = statistics.fmean(
                self._evaluator(config.eval.episodes, self._seed(_PERIODIC))
            )
            self.reached_target = (
                config.target_return is not None and eval_return >= config.target_return
            )
            self._lap = time.perf_counter()
        episodes = self._scorekeeper.update(batch)
        self._recent.extend(episode.score for episode in episodes)
        self._folder.append_metrics(
            {
                "step": self.step,
                "seconds": now - self._started,
                "episodes": len(episodes),
                "episode_return": _mean([episode.score for episode in episodes]),
                "episode_length": _mean([episode.length for episode in episodes]),
                "eval_return": eval_return,
                **stats,
            }
        )
        self._progress.show(self.step, self.steps_per_second, _mean(list(self._recent)))
        if now - self._saved >= config.checkpoint_seconds:
            self._save()

    def _seed(self, purpose: int) -> int:
        return derive_seeds(1, self._config.seed, purpose, self.step)[0]

    def _save(self) -> None:
        parts = {"model": self._model, "transforms": self._env, "learner": self._learner}
        save_checkpoint(self._folder.path, self.step, asdict(self._config), **parts)
        self._saved = time.perf_counter()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._progress.close()
        try:
            if self.step and (kind is None or kind is KeyboardInterrupt):
                self._save()
            if self.step and kind is None:
                self._report()
        finally:
            self._evaluator.close()
            self._env.close(raise_if_closed=False)

    def _report(self) -> None:
        config, folder = self._config, self._folder
        scores = self._evaluator(config.eval.final_episodes, self._seed(_FINAL))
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
        }
        folder.write_summary(self.summary)
        print(
            "Evaluation return {eval_return:.1f} ± {eval_return_std:.1f} over {eval_episodes} "
            "episodes, after {steps:,} steps at {steps_per_second:,.0f} steps/s".format(
                **self.summary
            )
        )
        title = f"{config.env.id}, seed {config.seed}: evaluation {statistics.fmean(scores):.1f}"
        draw_curves(folder.metrics, folder.path / "curves.png", title)
        if config.eval.gif_steps:
            try:
                write_gif(
                    folder.path / "policy.gif",
                    config,
                    self._env,
                    self._model.policy,
                    self._seed(_GIF),
                )
            except Exception as error:
                # Renderers need displays and drivers that training does not. The run stands.
                print(f"No policy.gif, as the env could not render: {error}")


def _mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values else None
