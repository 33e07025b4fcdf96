"""Turns batches into rows of ``metrics.csv``, and scores into announcements."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensordict import TensorDictBase

from rlkit_plugins.console import score_text
from rlkit_plugins.training.eval_sizes import Lengths
from rlkit_plugins.training.scores import Scorekeeper, column_name, mean

_RECENT_EPISODES, _MOST_UNREAD_BATCHES = 32, 64
_SUMS, _MAXIMA = ("episodes", "dropped_steps", "worker_failures"), ("lag_max",)


class Log:
    """Gathers what has happened since the last row.

    Attributes:
        steps: the steps that no row covers yet.
    """

    def __init__(self, groups: Sequence[str]) -> None:
        self._scorekeeper = Scorekeeper(groups)
        self._returns = [column_name("episode_return", group, groups) for group in groups or [""]]
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._lengths: deque[int] = deque(maxlen=_RECENT_EPISODES)
        self._longest = 0
        self._totals: dict[str, list[float]] = {}  # Each column's total and count.
        self._stats: list[Mapping[str, float | None]] = []
        self._episodes = self.steps = 0

    def add(self, batch: TensorDictBase, stats: Mapping[str, float | None]) -> None:
        self._scorekeeper.add(batch)
        self._stats.append(dict(stats))
        self.steps += batch.batch_size.numel()
        if len(self._stats) >= _MOST_UNREAD_BATCHES:
            self._catch_up()

    def _catch_up(self) -> None:
        if not self._stats:
            return
        ended, stats, self._stats = self._scorekeeper.take_ended(), self._stats, []
        self._count("episodes", [len(ended)])
        for index, name in enumerate(self._returns):
            self._count(name, [episode.group_scores[index] for episode in ended])
        self._count("episode_length", [episode.length for episode in ended])
        for name in dict.fromkeys(name for batch in stats for name in batch):
            self._count(name, [x for batch in stats if (x := batch.get(name)) is not None])
        self._count("success_rate", [x.success for x in ended if x.success is not None])
        self._recent.extend(episode.score for episode in ended)
        self._lengths.extend(lengths := [episode.length for episode in ended])
        self._longest = max([self._longest, *lengths])
        self._episodes += len(ended)

    def _count(self, name: str, values: Sequence[float]) -> None:
        entry = self._totals.setdefault(name, [0, 0])
        entry[0] = max(entry[0], *values) if name in _MAXIMA else entry[0] + sum(values)
        entry[1] += len(values)

    @property
    def episodes(self) -> int:
        """The number of training episodes so far."""
        self._catch_up()
        return self._episodes

    @property
    def lengths(self) -> Lengths:
        self._catch_up()
        return Lengths(mean(self._lengths) or 0, self._longest)

    @property
    def recent_return(self) -> float | None:
        self._catch_up()
        return mean(self._recent)

    @property
    def settled_return(self) -> float | None:
        """The recent return, once enough episodes stand behind it."""
        recent = self.recent_return
        return recent if len(self._recent) == _RECENT_EPISODES else None

    def take_row(self) -> dict[str, float | None]:
        """Return the means since the last row."""
        self._catch_up()
        totals, self._totals, self.steps = self._totals, {}, 0
        return {
            name: total if name in (*_SUMS, *_MAXIMA) else total / count if count else None
            for name, (total, count) in totals.items()
        }

    def state(self) -> dict[str, Any]:
        """Return JSON. Episodes under way are not in it, as a resumed run starts new ones."""
        self._catch_up()
        totals = [[name, float(total), count] for name, (total, count) in self._totals.items()]
        return {
            "episodes": self.episodes,
            "steps": self.steps,
            "recent": list(self._recent),
            "lengths": list(self._lengths),
            "longest": self._longest,
            "totals": totals,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._episodes, self.steps = state["episodes"], state["steps"]
        self._recent.extend(state["recent"])
        self._lengths.extend(state["lengths"])
        self._longest = state["longest"]
        self._totals = {name: entry for name, *entry in state["totals"]}


class Milestones:
    """Remembers the step at which each score was first reached."""

    def __init__(self, scores: Iterable[float]) -> None:
        self._scores = {f"{score:.10g}": score for score in sorted(scores)}
        self.steps: dict[str, int] = {}

    def passed(self, score: float | None, what: str, step: int) -> list[str]:
        """Return a line for each milestone that ``score`` is the first to reach."""
        lines = []
        for name, milestone in self._scores.items():
            if name not in self.steps and score is not None and score >= milestone:
                self.steps[name] = step
                lines.append(
                    f"Milestone {name} passed at {step:,} steps: {what} is {score_text(score)}"
                )
        return lines


def crossed(every: int, before: int, after: int) -> bool:
    """Whether a count has passed a multiple of ``every``. With 0 it never has."""
    return every > 0 and after // every > before // every
