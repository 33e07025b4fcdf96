"""Episode returns and lengths, from batches that cut episodes anywhere."""

from typing import NamedTuple

import numpy as np
from tensordict import TensorDictBase


class Episode(NamedTuple):
    env: int
    score: float
    length: int


class Scorekeeper:
    """Sums the env's own reward, ``"raw_reward"`` where a transform has changed ``"reward"``."""

    def __init__(self, num_envs: int) -> None:
        self._scores = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)

    def update(self, batch: TensorDictBase) -> list[Episode]:
        """Return the episodes that ended in ``batch``, ``[envs, time]``, oldest first."""
        outcome = batch["next"]
        reward = outcome["raw_reward" if "raw_reward" in outcome else "reward"]
        shape = (len(self._scores), batch.batch_size[-1])
        rewards = reward.numpy(force=True).reshape(shape).astype(np.float64)
        totals = self._scores[:, None] + rewards.cumsum(1)
        counted, start = np.zeros_like(self._scores), -self._lengths
        episodes = []
        for time, env in np.argwhere(outcome["done"].numpy(force=True).reshape(shape).T).tolist():
            score, length = totals[env, time] - counted[env], time + 1 - start[env]
            episodes.append(Episode(env, float(score), int(length)))
            counted[env], start[env] = totals[env, time], time + 1
        self._scores, self._lengths = totals[:, -1] - counted, shape[1] - start
        return episodes
