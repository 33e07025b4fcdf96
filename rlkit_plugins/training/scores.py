"""Episode returns and lengths, from batches that cut episodes anywhere."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from tensordict import TensorDictBase

from rlkit_plugins.tensor_level import SUCCESS


class Episode(NamedTuple):
    env: int
    score: float
    length: int
    success: float | None = None  # What the env reported at the last step, if anything.


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are there, or None if none is."""
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


class Scorekeeper:
    """Sums the env's own reward, ``"raw_reward"`` where a transform has changed ``"reward"``."""

    def __init__(self) -> None:
        self._scores, self._lengths = np.zeros(1), np.zeros(1, np.int64)

    def update(self, batch: TensorDictBase) -> list[Episode]:
        """Return the episodes that ended in ``batch``, ``[..., time]``, oldest first."""
        outcome = batch["next"]
        reward = outcome["raw_reward" if "raw_reward" in outcome else "reward"]
        rewards = reward.numpy(force=True).reshape(-1, batch.batch_size[-1]).astype(np.float64)
        shape = rewards.shape
        totals = self._scores[:, None] + rewards.cumsum(1)
        counted, start = np.zeros(shape[0]), np.zeros(shape[0], np.int64) - self._lengths
        ends = np.argwhere(outcome["done"].numpy(force=True).reshape(shape).T).tolist()
        successes = np.full(shape, np.nan)
        if ends and SUCCESS in outcome and outcome[SUCCESS].numel() == rewards.size:
            successes[:] = outcome[SUCCESS].numpy(force=True).reshape(shape)
        episodes = []
        for time, env in ends:
            score, length = totals[env, time] - counted[env], time + 1 - start[env]
            success = None if np.isnan(successes[env, time]) else float(successes[env, time])
            episodes.append(Episode(env, float(score), int(length), success))
            counted[env], start[env] = totals[env, time], time + 1
        self._scores, self._lengths = totals[:, -1] - counted, shape[1] - start
        return episodes
