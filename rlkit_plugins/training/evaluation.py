"""Evaluates and records the policy of a PPO or A2C run."""

import math
import statistics
from functools import partial
from pathlib import Path
from typing import Any

from torchrl.envs import TransformedEnv

from rlkit_plugins.console import score_text
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.env_assembly import build_env, evaluation_options, time_limit
from rlkit_plugins.training.eval_sizes import Lengths, step_limit
from rlkit_plugins.training.gif import write_gif
from rlkit_plugins.training.playing import own_random_stream, play
from rlkit_plugins.training.scores import Episode, Evaluation, mean
from rlkit_plugins.training.transform_state import TransformState
from rlkit_plugins.training.worker_assembly import evaluation_workers

_LONGEST_TIME_LIMIT = 10**6  # A longer one stands for none.


class Evaluator:
    """Evaluates a run's policy in envs of its own, with the training env's statistics."""

    columns = ("eval_return", "eval_success_rate")
    matches = 1

    def __init__(self, config: OnPolicyConfig, training_env: TransformedEnv, policy: Any) -> None:
        self._config, self._training_env, self._policy = config, training_env, policy
        self._options, self._time_limit = evaluation_options(config), time_limit(config.env)
        self._envs: dict[tuple[int, int | None], TransformedEnv] = {}

    def _limit(self, lengths: Lengths) -> int | None:
        """Return where we cut an episode, in the simulator's steps, if it has no time limit."""
        ours = step_limit(self._config, lengths.longest * self._config.env.action_repeat)
        return None if (self._time_limit or math.inf) <= max(ours, _LONGEST_TIME_LIMIT) else ours

    def usual_length(self, lengths: Lengths) -> float:
        most = self._limit(lengths) or self._time_limit or 0
        return lengths.recent or most / self._config.env.action_repeat

    def _env(self, count: int, limit: int | None, seed: int) -> TransformedEnv:
        if (count, limit) not in self._envs:
            self.close()
            options = self._options | ({"max_episode_steps": limit} if limit else {})
            with own_random_stream(seed):
                self._envs[count, limit] = build_env(self._config, count, **options)
        return self._envs[count, limit]

    def __call__(
        self, episodes: int, seed: int, lengths: Lengths, final: bool, most_steps: float = math.inf
    ) -> Evaluation | None:
        """Return None if the episodes have not ended within ``most_steps``, over all envs."""
        config, limit = self._config, self._limit(lengths)
        count, greedy = min(episodes, config.eval.episodes), config.eval.actions == "greedy"
        if final:
            self.close()  # Whatever an env keeps between episodes, a later evaluation lacks.
        env = self._env(count, limit, seed)
        TransformState(self._training_env).copy_to(env)
        workers = partial(evaluation_workers, config, count) if config.workers.used else None
        played = play(env, self._policy, episodes, seed, greedy, workers, most_steps)
        if final:
            self.close()
        return self._summed_up(played, limit, final) if played else None

    def _summed_up(self, played: list[Episode], limit: int | None, final: bool) -> Evaluation:
        scores = [episode.score for episode in played]
        score, success = statistics.fmean(scores), mean(episode.success for episode in played)
        results: dict[str, Any] = {"eval_return": score, "eval_success_rate": success}
        last = math.ceil(limit / self._config.env.action_repeat) if limit else math.inf
        if cut := sum(episode.length >= last for episode in played):
            results["eval_cut_episodes"] = cut
        if not final:
            steps = len(played) * max(episode.length for episode in played)
            return Evaluation(score, results, steps=steps)
        deviation = statistics.stdev(scores) if len(scores) > 1 and math.isfinite(score) else 0.0
        no_ops = ", with no-op starts" if "noop_max" in self._options else ""
        results |= {
            "eval_return_std": deviation,
            "eval_episodes": len(scores),
            "eval_actions": self._config.eval.actions + no_ops,
        }
        report = f"Evaluation return {score_text(score, deviation)} over {len(scores)} episodes"
        if cut:
            results["eval_return_is"] = f"the return of the first {last:,} steps"
            which = "Every episode" if cut == len(played) else f"{cut} of them"
            report += (
                f"\n{which} ran to the limit, so this is {results['eval_return_is']}. "
                "eval.max_steps sets that limit."
            )
        return Evaluation(score, results, report, {"": scores})

    def write_gif(self, path: Path, seed: int) -> bool:
        return write_gif(path, self._config, self._training_env, self._policy, seed)

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close(raise_if_closed=False)
