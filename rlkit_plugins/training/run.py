"""All that happens around a recipe's loop: logs, evaluation, checkpoints and the final report."""

import gc
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from tensordict import TensorDictBase
from torch import nn
from torchrl.envs import TransformedEnv

from rlkit_plugins.collectors import StragglerCollector
from rlkit_plugins.errors import UsageError, WorkerError
from rlkit_plugins.modules import ActorCritic, MultiAgentQ
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.checkpoints import FORMAT_VERSION, load_checkpoint, save_checkpoint
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.curves import draw_curves
from rlkit_plugins.training.evaluation import Evaluator
from rlkit_plugins.training.folder import RunFolder
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.log import Log, Milestones, crossed
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.multi_agent.contest import Contest
from rlkit_plugins.training.multi_agent.team import Team
from rlkit_plugins.training.progress import Progress
from rlkit_plugins.training.scores import Evaluation, groups_of
from rlkit_plugins.training.transform_state import TransformState

_PERIODIC, _FINAL, _GIF = range(3)  # Each has its own seeds, apart from those of training.


class Run:
    """The context of a training loop, given a config from ``prepare``.

    Entering it loads ``init_from`` and creates the run folder. Leaving it saves a checkpoint,
    evaluates the final policy, writes the summary, curves and GIF, and closes the env.

    Args:
        learner: the learner, or the teams that hold one each.
        acting: a slow copy of ``model`` that collects. It is saved too, and starts from the same
            ``init_from`` weights.

    Attributes:
        step: env steps so far.
        reached_target: an evaluation has reached ``target_return``.
        summary: the contents of ``summary.json``, once the run has ended.
    """

    def __init__(
        self,
        config: OnPolicyConfig | DQNConfig,
        *,
        model: ActorCritic | MultiAgentQ,
        env: TransformedEnv,
        learner: Learner | Sequence[Team],
        acting: nn.Module | None = None,
        collector: Any = None,
    ) -> None:
        self._config, self._total_steps = config, config.total_steps
        self._model, self._env, self._collector = model, env, collector
        self._parts: dict[str, Any] = {"model": model, "transforms": TransformState(env)}
        if isinstance(learner, Learner):
            self._parts["learner"] = learner
        else:
            self._parts.update({f"team_{team.group}": team for team in learner})
        if acting is not None and acting is not model:
            self._parts["acting"] = acting
        self._evaluator: Evaluator | Contest
        if isinstance(config, DQNConfig):
            assert isinstance(model, MultiAgentQ)
            self._evaluator = Contest(config, env, model)
        else:
            self._evaluator = Evaluator(config, env, model.policy)
        self._log, self._milestones = Log(groups_of(env)), Milestones(config.milestones)
        self._can_render = config.eval.gif_steps > 0
        self.step = self._batches = self._saved_step = 0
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
        for team in (part for part in self._parts.values() if isinstance(part, Team)):
            team.copy_to_targets()
        # Weights of the right shapes can still belong to another function.
        wanted = self._config.network_options(asdict(self._config))
        for name, old in self._config.network_options(saved).items():
            if wanted.get(name, old) != old:
                raise UsageError(f"{checkpoint} has {name}={old}, and this run {wanted[name]}.")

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

    def record(self, batch: TensorDictBase, stats: Mapping[str, float | None]) -> None:
        """Log a batch that has been learned from, and evaluate or checkpoint if it is time."""
        config, steps, now = self._config, batch.batch_size.numel(), time.perf_counter()
        if self.step:
            self._steady_steps += steps
            self._steady_seconds += now - self._lap
        else:
            self._warm_up_seconds = now - self._lap
            # A full collection would walk all that the imports and the compiler have made.
            gc.freeze()
        episodes_before = self._log.episodes
        self.step, self._batches, self._lap = self.step + steps, self._batches + 1, now
        if isinstance(self._collector, StragglerCollector):
            stats = {**stats, **self._collector.batch_stats()}
        self._log.add(batch, stats)
        self._announce(self._log.settled_return, "the recent training return")

        evaluated = None
        due = crossed(config.eval.every, self.step - steps, self.step)
        if due and config.eval.start <= self.step and not self.finished:
            evaluated = self._evaluate(config.eval.episodes, _PERIODIC)
            target = config.target_return
            self.reached_target = target is not None and evaluated.score >= target
        if evaluated or self._log.steps >= config.log_steps:
            self._write_row(now, evaluated)
        if crossed(config.eval.gif_every, self.step - steps, self.step) or crossed(
            config.eval.gif_every_episodes, episodes_before, self._log.episodes
        ):
            self._write_gif(self._folder.path / "gifs" / f"step_{self.step:010d}.gif")
        if now - self._saved >= config.checkpoint_seconds or crossed(
            config.checkpoint_steps, self.step - steps, self.step
        ):
            self._save()

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._lap += time.perf_counter() - start

    def _evaluate(self, episodes: int, purpose: int) -> Evaluation:
        with self._off_the_clock():
            evaluation = self._evaluator(episodes, self._seed(purpose), final=purpose == _FINAL)
        self._announce(evaluation.score, "the evaluation return")
        return evaluation

    def _announce(self, score: float | None, what: str) -> None:
        for line in self._milestones.passed(score, what, self.step):
            self._progress.write(line)

    def _write_row(self, now: float, evaluated: Evaluation | None) -> None:
        row = {"step": self.step, "seconds": now - self._started, **self._log.take_row()}
        row |= evaluated.results if evaluated else dict.fromkeys(self._evaluator.columns)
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
                self._evaluator.write_gif(path, self._seed(_GIF))
            except Exception as error:
                # Renderers need displays and drivers that training does not. The run stands.
                self._progress.write(f"No GIF, as the env could not render: {error}")
                self._can_render = False

    def _seed(self, purpose: int) -> int:
        return derive_seeds(1, self._config.seed, purpose, self.step)[0]

    def _save(self) -> None:
        if self._saved_step != self.step:
            save_checkpoint(self._folder.path, self.step, asdict(self._config), **self._parts)
        self._saved_step = self.step
        self._saved = time.perf_counter()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._log.steps:
                self._write_row(time.perf_counter(), None)
            self._progress.close()
            if self.step and kind in (None, KeyboardInterrupt, WorkerError):
                self._save()
            if self.step and kind is None:
                self._report()
        finally:
            gc.unfreeze()
            if self._collector is not None:
                self._collector.shutdown()
            self._evaluator.close()
            self._env.close(raise_if_closed=False)

    def _report(self) -> None:
        config, folder = self._config, self._folder
        evaluation = self._evaluate(config.eval.final_episodes, _FINAL)
        self.summary = {
            "format_version": FORMAT_VERSION,
            "steps": self.step,
            "seconds": time.perf_counter() - self._started,
            "warm_up_seconds": self._warm_up_seconds,
            "steps_per_second": self.steps_per_second,
            **evaluation.results,
            "milestones": self._milestones.steps,
        }
        folder.write_summary(self.summary)
        print(f"Trained for {self.step:,} steps at {self.steps_per_second:,.0f} steps/s")
        print(evaluation.report)
        self._draw_curves(f"evaluation {evaluation.score:.1f}")
        self._write_gif(folder.path / "policy.gif")
