"""Evaluates and records the policy of a PPO or A2C run."""

import statistics
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torchrl.envs import TransformedEnv

from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.env_assembly import (
    build_env,
    evaluation_options,
    has_vector_emulator,
    is_atari,
)
from rlkit_plugins.training.gif import write_gif
from rlkit_plugins.training.playing import own_random_stream, play
from rlkit_plugins.training.scores import Evaluation, mean
from rlkit_plugins.training.transform_state import TransformState
from rlkit_plugins.training.worker_assembly import evaluation_workers


class Evaluator:
    """Evaluates a run's policy in envs of its own, with the training env's statistics.

    Atari is played with sampled actions and no-op starts, and everything else greedily.
    """

    columns = ("eval_return", "eval_success_rate")

    def __init__(self, config: OnPolicyConfig, training_env: TransformedEnv, policy: Any) -> None:
        self._config, self._training_env, self._policy = config, training_env, policy
        self.greedy = not is_atari(config.env)
        no_ops = ", with no-op starts" if has_vector_emulator(config.env) else ""
        self.actions = "greedy" if self.greedy else f"sampled{no_ops}"
        self._env: TransformedEnv | None = None

    def __call__(self, episodes: int, seed: int, final: bool) -> Evaluation:
        if self._env is None:
            with own_random_stream(seed):
                options = evaluation_options(self._config)
                self._env = build_env(self._config, self._config.eval.episodes, **options)
        TransformState(self._training_env).copy_to(self._env)
        workers = partial(evaluation_workers, self._config) if self._config.workers.used else None
        played = play(self._env, self._policy, episodes, seed, self.greedy, workers)
        scores = [episode.score for episode in played]
        score, success = statistics.fmean(scores), mean(episode.success for episode in played)
        results: dict[str, Any] = {"eval_return": score, "eval_success_rate": success}
        if not final:
            return Evaluation(score, results)
        deviation = float(np.std(scores, ddof=1))
        results |= {
            "eval_return_std": deviation,
            "eval_episodes": len(scores),
            "eval_actions": self.actions,
        }
        report = f"Evaluation return {score:.1f} ± {deviation:.1f} over {len(scores)} episodes"
        return Evaluation(score, results, report, {"": scores})

    def write_gif(self, path: Path, seed: int) -> bool:
        return write_gif(path, self._config, self._training_env, self._policy, seed)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
