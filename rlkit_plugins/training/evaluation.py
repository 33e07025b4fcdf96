"""Scores a policy on fresh episodes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torchrl.checkpoint import GlobalRNGState
from torchrl.envs import EnvBase, ExplorationType, TransformedEnv

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs.factory import find_spec
from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.env_assembly import build_env, has_vector_emulator, is_atari
from rlkit_plugins.training.scores import Episode, Scorekeeper
from rlkit_plugins.training.transform_state import TransformState

_STEPS_BETWEEN_CHECKS = 50


@contextmanager
def own_random_stream(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and afterwards put every global generator back as it was."""
    generators = GlobalRNGState()
    state = generators.state_dict()
    torch.manual_seed(seed)
    try:
        yield
    finally:
        generators.load_state_dict(state)


def evaluate(
    env: EnvBase, policy: Any, episodes: int, *, seed: int, greedy: bool = True
) -> list[float]:
    """Return the raw returns of at least ``episodes`` episodes, the same number from each env.

    Taking the first ones to finish would favour short episodes. ``env`` is reseeded and reset, so
    it must not be the one in training. Its normalisers are frozen meanwhile; those inside the
    workers of a ``SerialEnv`` or ``ParallelEnv`` are out of reach, so build them frozen.
    """
    return [episode.score for episode in _play(env, policy, episodes, seed, greedy)]


def _play(env: EnvBase, policy: Any, episodes: int, seed: int, greedy: bool) -> list[Episode]:
    envs = env.batch_size.numel()
    quota = math.ceil(episodes / envs)
    played: list[list[Episode]] = [[] for _ in range(envs)]
    scorekeeper = Scorekeeper()
    with playing(env, policy, _STEPS_BETWEEN_CHECKS, seed, greedy) as collector:
        while min(map(len, played)) < quota:
            for episode in scorekeeper.update(collector.rollout()):
                played[episode.env].append(episode)
    return [episode for row in played for episode in row[:quota]]


@contextmanager
def playing(
    env: EnvBase, policy: Any, steps: int, seed: int, greedy: bool
) -> Iterator[RolloutCollector]:
    """Yield a collector that leaves no trace on training."""
    # TorchRL's VecNorm transforms freeze in the same way as ours.
    live = [part for part in env.modules() if vars(part).get("frozen") is False]
    for normalizer in live:
        normalizer.freeze()
    try:
        with own_random_stream(seed):
            env.set_seed(seed)
            yield RolloutCollector(
                env,
                policy,
                frames_per_batch=steps * env.batch_size.numel(),
                exploration_type=ExplorationType.DETERMINISTIC
                if greedy
                else ExplorationType.RANDOM,
                storing_device="cpu",
                num_threads=1,
            )
    finally:
        for normalizer in live:
            normalizer.unfreeze()


def evaluation_options(config: RunConfig) -> dict[str, Any]:
    """Return how the evaluation env differs from the training one."""
    if has_vector_emulator(config.env):
        return {"noop_max": config.env.options.get("noop_max") or 30}
    # A greedy policy can stay in an episode for ever.
    limit = config.env.options.get("max_episode_steps", find_spec(config.env.id).max_episode_steps)
    return {} if limit or is_atari(config.env) else {"max_episode_steps": config.eval.max_steps}


class Evaluator:
    """Evaluates a run's policy in envs of its own, with the training env's statistics.

    Atari is played with sampled actions and no-op starts, and everything else greedily.
    """

    def __init__(self, config: RunConfig, training_env: TransformedEnv, policy: Any) -> None:
        self._config, self._training_env, self._policy = config, training_env, policy
        self.greedy = not is_atari(config.env)
        no_ops = ", with no-op starts" if has_vector_emulator(config.env) else ""
        self.actions = "greedy" if self.greedy else f"sampled{no_ops}"
        self._env: TransformedEnv | None = None

    def __call__(self, episodes: int, seed: int) -> list[Episode]:
        if self._env is None:
            with own_random_stream(seed):
                options = evaluation_options(self._config)
                self._env = build_env(self._config, self._config.eval.episodes, **options)
        TransformState(self._training_env).copy_to(self._env)
        return _play(self._env, self._policy, episodes, seed, self.greedy)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
