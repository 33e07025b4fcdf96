"""Turns batches into rows of ``metrics.csv``, and scores into announcements."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensordict import TensorDictBase

from rlkit_plugins.training.scores import Episode, Scorekeeper, column_name, mean

_RECENT_EPISODES = 32
_COMBINED: dict[str, Any] = {"lag_max": max, "dropped_steps": sum, "worker_failures": sum}


class Log:
    """Gathers what has happened since the last row.

    Attributes:
        episodes: the number of training episodes so far.
        steps: the steps that no row covers yet.
    """

    def __init__(self, groups: Sequence[str]) -> None:
        self._scorekeeper = Scorekeeper(groups)
        self._returns = [column_name("episode_return", group, groups) for group in groups or [""]]
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._ended: list[Episode] = []
        self._stats: list[Mapping[str, float | None]] = []
        self.episodes = self.steps = 0

    def add(self, batch: TensorDictBase, stats: Mapping[str, float | None]) -> None:
        ended = self._scorekeeper.update(batch)
        self._recent.extend(episode.score for episode in ended)
        self._ended += ended
        self._stats.append(stats)
        self.episodes += len(ended)
        self.steps += batch.batch_size.numel()

    @property
    def recent_return(self) -> float | None:
        return mean(self._recent)

    @property
    def settled_return(self) -> float | None:
        """The recent return, once enough episodes stand behind it."""
        return self.recent_return if len(self._recent) == _RECENT_EPISODES else None

    def take_row(self) -> dict[str, float | None]:
        """Return the means since the last row."""
        ended, stats = self._ended, self._stats
        self._ended, self._stats, self.steps = [], [], 0
        return {
            "episodes": len(ended),
            **{
                name: mean(x.group_scores[i] for x in ended) for i, name in enumerate(self._returns)
            },
            "episode_length": mean(episode.length for episode in ended),
            **{name: _COMBINED.get(name, mean)(x.get(name) for x in stats) for name in stats[0]},
            "success_rate": mean(episode.success for episode in ended),
        }


class Milestones:
    """Remembers the step at which each score was first reached."""

    def __init__(self, scores: Iterable[float]) -> None:
        self._waiting = sorted(set(scores))
        self.steps: dict[str, int] = {}

    def passed(self, score: float | None, what: str, step: int) -> list[str]:
        """Return a line for each milestone that ``score`` is the first to reach."""
        lines = []
        while self._waiting and score is not None and score >= self._waiting[0]:
            name = f"{self._waiting.pop(0):.10g}"
            self.steps[name] = step
            lines.append(f"Milestone {name} passed at {step:,} steps: {what} is {score:.1f}")
        return lines


def crossed(every: int, before: int, after: int) -> bool:
    """Whether a count has passed a multiple of ``every``. With 0 it never has."""
    return every > 0 and after // every > before // every
