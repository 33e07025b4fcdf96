"""Turns batches into rows of ``metrics.csv``, and scores into announcements."""

from collections import deque
from collections.abc import Iterable, Mapping

from tensordict import TensorDictBase

from rlkit_plugins.training.scores import Episode, Scorekeeper, mean

_RECENT_EPISODES = 32


class Log:
    """Gathers what has happened since the last row.

    Attributes:
        episodes: the number of training episodes so far.
        steps: the steps that no row covers yet.
    """

    def __init__(self) -> None:
        self._scorekeeper = Scorekeeper()
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._ended: list[Episode] = []
        self._stats: list[Mapping[str, float]] = []
        self.episodes = self.steps = 0

    def add(self, batch: TensorDictBase, stats: Mapping[str, float]) -> None:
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

    def take_row(self, evaluated: list[Episode]) -> dict[str, float | None]:
        """Return the means since the last row, beside those of an evaluation."""
        ended, stats = self._ended, self._stats
        self._ended, self._stats, self.steps = [], [], 0
        return {
            "episodes": len(ended),
            "episode_return": mean(episode.score for episode in ended),
            "episode_length": mean(episode.length for episode in ended),
            "eval_return": mean(episode.score for episode in evaluated),
            **{name: mean(batch.get(name) for batch in stats) for name in stats[0]},
            "success_rate": mean(episode.success for episode in ended),
            "eval_success_rate": mean(episode.success for episode in evaluated),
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
