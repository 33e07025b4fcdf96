"""How much to evaluate, given the size of the run and the episodes that training has seen."""

import math
from typing import NamedTuple

from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.counters import Counters

_USUAL_EPISODES, _FEWEST_EPISODES, _STEPS_ALWAYS_AFFORDED = 20, 3, 5_000
_SHORTEST_LIMIT, _ROOM_FOR_LONGER_EPISODES = 10_000, 4
_SECONDS_ALWAYS_AFFORDED = 1.0


class Lengths(NamedTuple):
    """Of the episodes that have ended in training. Both are 0 until one has."""

    recent: float = 0
    longest: int = 0


def final_episodes(config: RunConfig, length: float) -> int:
    """Return 20, or fewer if episodes of ``length`` would take over half the run's steps."""
    if config.eval.final_episodes is not None:
        return config.eval.final_episodes
    afforded = int(max(_STEPS_ALWAYS_AFFORDED, config.total_steps / 2) / length)
    if afforded >= (usual := max(_USUAL_EPISODES, config.eval.episodes)):
        return usual
    # Each env plays the same number.
    return max(_FEWEST_EPISODES, afforded - afforded % config.eval.episodes or afforded)


def step_limit(config: RunConfig, longest: int) -> int:
    """Return where to cut an episode of an env that has no time limit. It may never end."""
    needed = max(1, _ROOM_FOR_LONGER_EPISODES * longest / _SHORTEST_LIMIT)
    return config.eval.max_steps or _SHORTEST_LIMIT * 2 ** math.ceil(math.log2(needed))


class EvalBudget:
    """Holds periodic evaluations to ``eval.share`` of a run.

    It counts steps, so that a seed repeats which evaluations are made. A step of evaluation
    usually takes less time than one of training; the clock decides only where it does not.
    """

    def __init__(self, config: RunConfig, counters: Counters) -> None:
        self._config, self._counters, self._share = config, counters, config.eval.share
        self._last_seconds = 0.0

    def _steps_left(self, trained: int) -> float:
        return trained * self._share / (1 - self._share) - self._counters.eval_steps

    def allowance(self, expected_steps: float) -> float:
        """Return the most steps that an evaluation may take now, which is 0 if it should wait."""
        counters = self._counters
        if self._share == 1:
            return math.inf
        afforded = self._share * (counters.seconds + self._last_seconds)
        if counters.eval_seconds + self._last_seconds > max(_SECONDS_ALWAYS_AFFORDED, afforded):
            return 0
        if max(expected_steps, counters.last_eval_steps) > self._steps_left(counters.step):
            return 0
        return self._steps_left(self._config.total_steps)

    def spend(self, steps: int, seconds: float) -> None:
        self._counters.eval_steps += steps
        self._counters.eval_seconds += seconds
        self._counters.last_eval_steps, self._last_seconds = steps, seconds
