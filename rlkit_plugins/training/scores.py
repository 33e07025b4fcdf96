"""Episode returns and lengths, from batches that cut episodes anywhere."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from rlkit_plugins.keys import CUT, ENV_IDS, EPISODE_LENGTH, EPISODE_RETURN, SUCCESS, as_path


class Episode(NamedTuple):
    env: int
    score: float
    length: int
    success: float | None = None  # What the env reported at the last step, if anything.
    group_scores: tuple[float, ...] = ()  # Of each group of agents. The score is the first one's.


class Evaluation(NamedTuple):
    score: float  # What target_return and the milestones are compared with.
    results: dict[str, Any]  # For metrics.csv or, from the final evaluation, summary.json.
    report: str = ""
    returns: Mapping[str, Sequence[float]] = {}  # Of the final one: each episode's, by group.
    steps: int = 0  # Of a periodic one: how many its envs made.


def groups_of(env: EnvBase) -> list[str]:
    """Return the groups of agents that have rewards of their own, in the env's order."""
    rewarded = [path[0] for path in map(as_path, env.reward_keys) if path[1:] == ("reward",)]
    return [group for group in getattr(env, "group_map", rewarded) if group in rewarded]


def column_name(name: str, group: str, groups: Sequence[str]) -> str:
    """Return the column of ``metrics.csv`` for one group's figure."""
    return f"{name}/{group}" if len(groups) > 1 else name


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are there, or None if none is."""
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


class Scorekeeper:
    """Sums the env's own reward, ``"raw_reward"`` where a transform has changed ``"reward"``.

    The score of one of ``groups`` is the mean over its agents.
    """

    def __init__(self, groups: Sequence[str] = ()) -> None:
        self._groups = groups
        self._under_way = np.zeros((1, 1, 1))  # Each env's length so far, and its scores.
        self._unread: list[list[Tensor]] = []
        self._counted: list[Episode] = []

    def update(self, batch: TensorDictBase) -> list[Episode]:
        """Return the episodes that ended in ``batch``."""
        self.add(batch)
        return self.take_ended()

    def add(self, batch: TensorDictBase) -> None:
        """Keep the rewards and flags of ``batch``, ``[..., time]``. Many are read at one cost."""
        if EPISODE_RETURN in batch:
            self._counted += _counted_by_the_collector(batch)
            return
        outcome = batch.get("next")
        parts = [outcome.get(group) for group in self._groups] or [outcome]
        rewards = [part.get("raw_reward" if "raw_reward" in part else "reward") for part in parts]
        self._dims = batch.ndim
        self._unread.append([outcome.get("done"), *rewards, *_reported_success(outcome)])

    def take_ended(self) -> list[Episode]:
        """Return the episodes that have ended since the last call, oldest first."""
        episodes, unread, self._counted, self._unread = self._counted, self._unread, [], []
        if not unread:
            return episodes
        joined = [torch.cat(x, self._dims - 1) for x in zip(*unread, strict=True)]
        shape = (joined[0].shape[: self._dims - 1].numel(), joined[0].shape[self._dims - 1])
        done, *rewards = (x.numpy(force=True).reshape(*shape, -1) for x in joined)
        reported = len(rewards) > max(1, len(self._groups))
        successes = rewards.pop()[..., 0] if reported else np.full(shape, np.nan)
        done = done.reshape(shape)
        gains = np.stack([np.ones(shape), *(x.mean(-1, np.float64) for x in rewards)], -1)
        # Both have a place before each step, and one after the last.
        totals = np.pad(self._under_way + gains.cumsum(1), [(0, 0), (1, 0), (0, 0)])
        starts = np.maximum.accumulate(np.pad(done, [(0, 0), (1, 0)]) * range(shape[1] + 1), 1)
        self._under_way = (totals[:, -1] - totals[range(shape[0]), starts[:, -1]])[:, None]
        times, envs = done.T.nonzero()
        sums = totals[envs, times + 1] - totals[envs, starts[envs, times]]
        ends = zip(envs.tolist(), sums.tolist(), successes[envs, times].tolist(), strict=True)
        return episodes + [
            Episode(env, scores[0], int(length), _known(success), tuple(scores))
            for env, (length, *scores), success in ends
        ]


def _counted_by_the_collector(batch: TensorDictBase) -> list[Episode]:
    """Here a row is any env's fragment, and an episode that a failure cut has no score."""
    ends = (batch["next", "done"] & ~batch[CUT]).flatten()
    columns = [
        batch[key].flatten()[ends].tolist() for key in (ENV_IDS, EPISODE_RETURN, EPISODE_LENGTH)
    ]
    reported = _reported_success(batch["next"]) or [
        torch.full_like(ends, np.nan, dtype=torch.float)
    ]
    successes = reported[0].flatten()[ends].tolist()
    return [
        Episode(env, score, length, _known(success), (score,))
        for env, score, length, success in zip(*columns, successes, strict=True)
    ]


def _reported_success(outcome: TensorDictBase) -> list[Tensor]:
    """Return it in a list, which is empty unless each step has one number of that name."""
    success = outcome.get(SUCCESS, None)
    return [] if success is None or success.numel() != outcome.batch_size.numel() else [success]


def _known(success: float) -> float | None:
    return None if math.isnan(success) else float(success)
