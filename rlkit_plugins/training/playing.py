"""Plays a policy on fresh episodes, and leaves no trace on training."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torchrl.checkpoint import GlobalRNGState
from torchrl.envs import EnvBase, ExplorationType

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.errors import WorkerError
from rlkit_plugins.keys import CUT, ENV_IDS
from rlkit_plugins.training.scores import Episode, Scorekeeper, groups_of

Workers = Callable[..., Any]
"""Makes the collector that plays copies of an env in workers, given the env, policy and options."""

_STEPS_BETWEEN_CHECKS = 50
_MOST_CUTS = 10


@contextmanager
def own_random_stream(seed: int) -> Iterator[None]:
    """Seed the global generators inside the block, and afterwards put each back as it was."""
    generators = GlobalRNGState()
    state = generators.state_dict()
    random.seed(seed)
    np.random.seed(seed)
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


def play(
    env: EnvBase,
    policy: Any,
    episodes: int,
    seed: int,
    greedy: bool,
    workers: Workers | None = None,
    most_steps: float = math.inf,
) -> list[Episode]:
    """Return the episodes behind ``evaluate``, or none if they take more than ``most_steps``."""
    scorekeeper = Scorekeeper(groups_of(env))
    with playing(env, policy, _STEPS_BETWEEN_CHECKS, seed, greedy, workers) as collector:
        envs = collector.env.batch_size.numel()
        quota, cuts = math.ceil(episodes / envs), [0] * envs
        played: list[list[Episode]] = [[] for _ in range(envs)]
        steps = 0
        while min(map(len, played)) < quota:
            if steps > most_steps:
                return []
            steps += (batch := collector.rollout()).numel()
            for episode in scorekeeper.update(batch):
                played[episode.env].append(episode)
                cuts[episode.env] = 0
            for row in batch[ENV_IDS][batch[CUT][..., 0]].tolist() if CUT in batch else ():
                cuts[row] += 1
                if cuts[row] >= _MOST_CUTS:
                    raise WorkerError(
                        f"Evaluation cannot finish: failures have cut {_MOST_CUTS} episodes in a "
                        f"row. The last time:\n{collector.last_failure}"
                    )
    return [episode for row in played for episode in row[:quota]]


def freeze_normalizers(env: EnvBase) -> list[Any]:
    """Return those that were not frozen yet. TorchRL's VecNorm transforms freeze as ours do."""
    live = [part for part in env.modules() if vars(part).get("frozen") is False]
    for normalizer in live:
        normalizer.freeze()
    return live


@contextmanager
def playing(
    env: EnvBase, policy: Any, steps: int, seed: int, greedy: bool, workers: Workers | None = None
) -> Iterator[Any]:
    """Yield a collector that leaves no trace on training."""
    kind = ExplorationType.DETERMINISTIC if greedy else ExplorationType.RANDOM
    options: dict[str, Any] = {"exploration_type": kind, "storing_device": "cpu", "num_threads": 1}
    with ExitStack() as stack:
        for normalizer in freeze_normalizers(env):
            stack.callback(normalizer.unfreeze)
        stack.enter_context(own_random_stream(seed))
        if workers is None:
            size = steps * env.batch_size.numel()
            collector = RolloutCollector(env, policy, frames_per_batch=size, **options)
        else:
            stack.callback((collector := workers(env, policy, **options)).shutdown)
        collector.set_seed(seed)
        yield collector
