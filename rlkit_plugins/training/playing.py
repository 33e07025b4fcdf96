"""Plays a policy on fresh episodes, and leaves no trace on training."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torchrl.checkpoint import GlobalRNGState
from torchrl.envs import EnvBase, ExplorationType

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.training.scores import Episode, Scorekeeper, groups_of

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
    return [episode.score for episode in play(env, policy, episodes, seed, greedy)]


def play(env: EnvBase, policy: Any, episodes: int, seed: int, greedy: bool) -> list[Episode]:
    """Return the episodes behind ``evaluate``."""
    envs = env.batch_size.numel()
    quota = math.ceil(episodes / envs)
    played: list[list[Episode]] = [[] for _ in range(envs)]
    scorekeeper = Scorekeeper(groups_of(env))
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
