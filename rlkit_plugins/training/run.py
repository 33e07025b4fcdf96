"""All that happens around a recipe's loop: logs, evaluation, checkpoints and the final report."""

import gc
import inspect
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from types import TracebackType
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import nn
from torchrl.collectors import BaseCollector
from torchrl.envs import TransformedEnv

from rlkit_plugins.collectors import StragglerCollector
from rlkit_plugins.console import forgiving_output, score_text
from rlkit_plugins.errors import NotFiniteError, StorageError, UsageError
from rlkit_plugins.modules import ActorCritic, MultiAgentQ
from rlkit_plugins.training import checkpoints
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.counters import Stopwatch
from rlkit_plugins.training.eval_sizes import EvalBudget
from rlkit_plugins.training.finite import FiniteCheck
from rlkit_plugins.training.folder import RunFolder, recipe_name
from rlkit_plugins.training.judging import Judge
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.log import crossed
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.multi_agent.team import Team
from rlkit_plugins.training.outputs import Outputs
from rlkit_plugins.training.run_state import RunState
from rlkit_plugins.training.scores import Evaluation, column_name
from rlkit_plugins.training.signals import Stopper
from rlkit_plugins.training.turns import taking_turns


class Run:
    """The context of a training loop, given a config from ``prepare``.

    Entering it locks the run folder, and continues from its latest checkpoint or else loads
    ``init_from``. Leaving it saves a checkpoint, evaluates the final policy, writes the summary,
    curves and GIF, and closes the env. A signal or an error saves what can be saved, and is raised.

    Args:
        learner: the learner, or the teams that hold one each.
        acting: a slow copy of ``model`` that collects. It is saved too, and starts from the same
            ``init_from`` weights.

    Attributes:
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
    ) -> None:
        self._config, self._env = config, env
        self._recipe = recipe_name(inspect.getsourcefile(sys._getframe(1)))
        self._state = RunState(config, model, env, learner, acting)
        self._judge = Judge(config, env, model)
        self._check_finite = FiniteCheck(env, model.policy.in_keys)
        self._stopper, self._stack = Stopper(), ExitStack()
        self._collector: BaseCollector | None = None
        self._checkpoint: Path | None = None
        self._unsaved = self._learning = self._only_report = False
        self._best = -math.inf
        self.summary: dict[str, Any] = {}

    @property
    def step(self) -> int:
        """Env steps so far."""
        return self._state.counters.step

    @property
    def reached_target(self) -> bool:
        """Whether an evaluation has reached ``target_return``."""
        score, target = self._state.counters.score, self._config.target_return
        return score is not None and target is not None and score >= target

    @property
    def finished(self) -> bool:
        """Whether the run has used up its steps or batches, or reached its target."""
        return self.reached_target or self._state.counters.used_up(self._config)

    @property
    def steps_per_second(self) -> float:
        """The rate of the loop, without its first batch, evaluations or pictures."""
        return self._watch.steps_per_second

    def schedule(self, start: float, end_share: float) -> float:
        """Return the value that falls linearly from ``start`` to ``start * end_share``.

        A run that has been extended goes on from the value that one of its new length has there.
        """
        return start * (1 + (end_share - 1) * self._state.counters.share_done(self._config))

    def __enter__(self) -> Self:
        config = self._config
        with ExitStack() as stack:
            stack.enter_context(taking_turns())
            stack.enter_context(forgiving_output())
            stack.enter_context(torch.enable_grad())  # A user's module may have turned them off.
            stack.callback(os.chdir, config.working_folder)
            stack.callback(self._env.close, raise_if_closed=False)
            stack.callback(self._judge.close)
            stack.callback(gc.unfreeze)
            if config.init_from and not checkpoints.list_checkpoints(Path(config.run_dir)):
                self._state.start_from(config.init_from)
            self._folder = stack.enter_context(RunFolder(config, self._recipe))
            resized = self._continue()
            self._watch, self._saved_at = Stopwatch(self._state.counters), time.perf_counter()
            self._budget = EvalBudget(config, self._state.counters)
            if not self.summary:
                self._outputs = Outputs(config, self._folder, self._watch, self.step)
                stack.callback(lambda: self._outputs.close(failed=not self.summary))
                self._begin(resized)
            stack.enter_context(self._stopper)
            self._stack = stack.pop_all()
        return self

    def _begin(self, resized: bool) -> None:
        """Make the first changes to the folder. Nothing is refused from here on."""
        config, path = self._config, self._folder.path
        checkpoints.tidy(path, self._checkpoint)
        if (best := checkpoints.best_checkpoint(path)) is not None:
            self._best = checkpoints.read_metadata(best)["score"]
        self._folder.begin(self.step if resized else None)
        self._outputs.metrics.continue_from(self.step)
        since = f", from step {self.step:,}" if self.step else ""
        shown = path.relative_to(x) if path.is_relative_to(x := config.working_folder) else path
        self._outputs.progress.write(
            f"Training on {config.env.id} ({config.device}) in {shown}{since}"
        )

    def _continue(self) -> bool:
        """Load the folder's latest checkpoint, if any. Return whether the run's length is new."""
        config, path = self._config, self._folder.path
        resized, summary = False, self._folder.read_summary()
        if checkpoints.list_checkpoints(path):
            self._checkpoint = checkpoints.find_checkpoint(path)
            resized = self._state.restore(self._checkpoint)
            if resized and self._state.counters.used_up(config):
                raise UsageError(f"{path} has made {self.step:,} steps already. {self._way_on}")
        elif summary is not None:
            if config.resumed:
                raise UsageError(f"{path} has finished, and has no checkpoint left to go on from.")
            print(f"{path} has finished.")
            self.summary, self._only_report = summary, True
            return False
        self._only_report = self.finished
        if self.finished and summary is not None and summary.get("steps") == self.step:
            self.summary = summary
            print(f"{path} has finished, at {self.step:,} steps. {self._way_on}")
        return resized

    @property
    def _way_on(self) -> str:
        if self.reached_target:
            return "To go on, resume it with target_return=null."
        by_steps = self.step >= self._config.total_steps
        return (
            f"To go on, resume it with a larger {'total_steps' if by_steps else 'total_batches'}."
        )

    def batches(
        self,
        collector: BaseCollector,
        meanwhile: Callable[[], Callable[[], object]] = lambda: lambda: None,
    ) -> Iterator[TensorDictBase]:
        """Yield the collector's batches until the run has finished, and shut it down with the run.

        A NaN from the env raises, and a signal does not wait for the batch that is under way.

        Args:
            meanwhile: starts the learning that goes on beside each collection, and returns the
                call that waits for it.
        """
        self._collector = collector
        self._stack.callback(collector.shutdown)
        if self.step and isinstance(collector, StragglerCollector):
            collector.set_seed(self._state.env_seed)
        batches = iter(collector)
        while not (self.finished or self._only_report):
            self._learning = True
            wait = meanwhile()
            try:
                batch = self._stopper.interruptible(next, batches, None)
            finally:
                wait()
                self._learning = False
            if batch is None:
                return
            self._check_finite(batch, self.step)
            self._learning = True
            yield batch

    def record(self, batch: TensorDictBase, stats: Mapping[str, float | None]) -> None:
        """Log a batch that has been learned from, and evaluate or checkpoint if it is time."""
        config, counters, log = self._config, self._state.counters, self._state.log
        if self._only_report:
            raise UsageError(f"The run in {config.run_dir} has finished, and is left as it is.")
        if not self._watch.warm:
            # A full collection would walk all that the imports and the compiler have made.
            gc.freeze()
        self._watch.lap(steps := batch.batch_size.numel())
        before, by_episodes = self.step, config.eval.gif_every_episodes
        episodes_before = log.episodes if by_episodes else 0
        counters.step, counters.batches = before + steps, counters.batches + 1
        if isinstance(self._collector, StragglerCollector):
            stats = {**stats, **self._collector.batch_stats()}
        log.add(batch, stats)
        self._unsaved, self._learning = True, False
        if config.milestones:
            self._announce(log.settled_return, "the recent training return")

        evaluated = None
        try:
            due = crossed(config.eval.every, before, self.step) and config.eval.start <= self.step
            if due and not self.finished:
                evaluated = self._evaluate_if_afforded()
        finally:
            if due or self.finished or log.steps >= config.log_steps:
                self._write_row(evaluated)
        if (
            (evaluated is not None and evaluated.score > self._best)
            or time.perf_counter() - self._saved_at >= config.checkpoint_seconds
            or crossed(config.checkpoint_steps, before, self.step)
        ):
            self._save(None if evaluated is None else evaluated.score)
        if crossed(config.eval.gif_every, before, self.step) or (
            by_episodes and crossed(by_episodes, episodes_before, log.episodes)
        ):
            self._write_gif(self._folder.path / "gifs" / f"step_{self.step:010d}.gif")
        self._stopper.check()

    def _evaluate_if_afforded(self) -> Evaluation | None:
        lengths, began = self._state.log.lengths, time.perf_counter()
        if not (most := self._budget.allowance(self._judge.expected_steps(lengths))):
            return None
        with self._watch.paused():
            result = self._stopper.interruptible(self._judge.periodic, self.step, lengths, most)
        self._budget.spend(
            int(most) if result is None else result.steps, time.perf_counter() - began
        )
        if result is not None:
            self._state.counters.score = result.score
            self._announce(result.score, "the evaluation return")
        return result

    def _announce(self, score: float | None, what: str) -> None:
        for line in self._state.milestones.passed(score, what, self.step):
            self._outputs.progress.write(line)

    def _write_row(self, evaluated: Evaluation | None) -> None:
        log = self._state.log
        row = {"seconds": self._state.counters.seconds, **log.take_row()}
        row |= evaluated.results if evaluated else dict.fromkeys(self._judge.columns)
        self._outputs.write(self.step, row, log.recent_return)
        self._unsaved = True

    def _write_gif(self, path: Path) -> None:
        with self._watch.paused():
            self._stopper.interruptible(self._judge.write_gif, path, self.step)

    def _save(self, score: float | None = None) -> None:
        if self._unsaved:
            # A checkpoint must never be ahead of the rows on the disk.
            self._outputs.metrics.sync()
            self._state.counters.seconds = self._watch.seconds
            self._checkpoint, self._unsaved = self._state.save(score), False
        self._best = max(self._best, -math.inf if score is None else score)
        self._saved_at = time.perf_counter()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            self._salvage(error)
            return
        try:
            if self.step and not self.summary:
                self._report()
            if (
                self.summary
                and self._checkpoint
                and not (gif := self._folder.path / "policy.gif").exists()
            ):
                self._close_simulators()
                self._write_gif(gif)
        except BaseException as late:
            self._salvage(late)
            raise
        self._stack.close()

    def _salvage(self, error: BaseException) -> None:
        """Save the run unless its state is in doubt, close it, and note what is left of it."""
        try:
            with self._stack:
                if not (self._learning or isinstance(error, NotFiniteError | StorageError)):
                    self._save()
        except Exception as second:
            error.add_note(f"While the run was stopping: {second!r}")
        if self._checkpoint is None:
            error.add_note(f"The run stopped at step {self.step:,}, with no checkpoint yet.")
        elif not self.summary:
            error.add_note(
                f"The run stopped at step {self.step:,}. Repeating it with the same run_dir, or "
                f"resuming {self._folder.path}, continues from {self._checkpoint.name}."
            )

    def _report(self) -> None:
        counters = self._state.counters
        if self._state.log.steps:
            self._write_row(None)
        self._outputs.progress.close()
        self._save()
        self._close_simulators()
        evaluation = self._stopper.interruptible(
            self._judge.final, self.step, self._state.log.lengths
        )
        self._announce(evaluation.score, "the evaluation return")
        assert self._checkpoint is not None
        checkpoints.set_score(self._checkpoint, evaluation.score)
        summary = {
            "format_version": checkpoints.FORMAT_VERSION,
            "steps": self.step,
            "seconds": self._watch.seconds,
            "warm_up_seconds": counters.warm_up_seconds,
            "steps_per_second": self.steps_per_second,
            **evaluation.results,
            "milestones": self._state.milestones.steps,
        }
        groups = list(evaluation.returns)
        final = {
            column_name("episode_return", g, groups): fmean(evaluation.returns[g]) for g in groups
        }
        self._outputs.draw_curves(f"evaluation {score_text(evaluation.score)}", final)
        self._folder.write_summary(summary)
        self.summary = summary
        print(f"Trained for {self.step:,} steps at {self.steps_per_second:,.0f} steps/s")
        print(evaluation.report)

    def _close_simulators(self) -> None:
        """Training is over, and some simulators allow only one instance at a time."""
        if self._collector is not None:
            self._collector.shutdown()
        self._env.close(raise_if_closed=False)
