"""Decides which worker may step, where its step is stored, and when a batch closes.

A fragment is ``length`` consecutive steps of one worker, and a batch is ``size`` fragments. Step
``t`` of the fragment in slot ``s`` has the position ``s * length + t``.
"""

from dataclasses import dataclass


@dataclass(eq=False)
class Fragment:
    worker: int
    slot: int
    version: int  # Of the policy that chose its first action.
    steps: int = 0
    complete: bool = False


class KeepEveryStep:
    """Delivers every step, at most ``max_lag`` batches after the one in which it was taken.

    A full fragment is complete only once the step after it has arrived or failed, since a failure
    makes its last step a truncation. So completing one fragment begins another.

    Batches can carry away ``size * max_lag`` fragments in time, so past that many a worker waits,
    unless its own is among the oldest ``size``. Those can always be completed, and make a batch.

    Attributes:
        slots: the most fragments that exist at once.
        dropped: the steps thrown away so far, which here stays 0.
    """

    dropped = 0

    def __init__(self, size: int, length: int, max_lag: int, version: int) -> None:
        self._size, self._length, self._max_lag, self.version = size, length, max_lag, version
        self.slots = size * (max_lag + 1)
        self._free = list(reversed(range(self.slots)))
        self._waiting: list[Fragment] = []  # All that are not delivered, oldest first.
        self._open: dict[int, Fragment] = {}
        self._held: dict[int, Fragment] = {}
        self._complete = 0

    def admit(self, worker: int) -> int | None:
        """Return the position of the worker's next step, or None if it has to wait."""
        fragment = self._open.get(worker)
        if fragment is None or fragment.steps == self._length:
            crowded = len(self._waiting) >= self._size * self._max_lag
            if crowded and fragment not in self._waiting[: self._size]:
                return None
            if fragment is not None:
                self._held[worker] = fragment
            self._open[worker] = fragment = Fragment(worker, self._free.pop(), self.version)
            self._waiting.append(fragment)
        return fragment.slot * self._length + fragment.steps

    def arrive(self, worker: int) -> int:
        """Count the step that was admitted, and return its position."""
        self._release(worker)
        fragment = self._open[worker]
        fragment.steps += 1
        return fragment.slot * self._length + fragment.steps - 1

    def fail(self, worker: int) -> int | None:
        """Return the position of the worker's latest step, if it has to be cut."""
        latest = self._release(worker) or self._open.get(worker)
        return _latest_position(latest, self._length)

    def _release(self, worker: int) -> Fragment | None:
        if (held := self._held.pop(worker, None)) is not None:
            held.complete = True
            self._complete += 1
        return held

    def close(self) -> tuple[list[Fragment], list[int]] | None:
        """Return a batch's fragments, and the workers that lose steps, if one can close now."""
        if self._complete < self._size:
            return None
        chosen = [fragment for fragment in self._waiting if fragment.complete][: self._size]
        taken = set(chosen)
        rest = [fragment for fragment in self._waiting if fragment not in taken]
        for place, fragment in enumerate(rest):
            if self.version + 1 + place // self._size > fragment.version + self._max_lag:
                return None
        self._waiting, self._complete = rest, self._complete - self._size
        self._free += [fragment.slot for fragment in chosen]
        self.version += 1
        return chosen, []


class DropLateSteps:
    """Takes one fragment from each of the first ``size`` workers to finish, and nothing older."""

    def __init__(self, size: int, length: int, workers: int, version: int) -> None:
        self._size, self._length, self._workers, self.version = size, length, workers, version
        self.slots = workers + 1  # Steps that arrive after their batch has closed go to the last.
        self._open: dict[int, Fragment] = {}
        self._finished: list[Fragment] = []
        self.dropped = 0

    def admit(self, worker: int) -> int | None:
        if worker not in self._open:
            self._open[worker] = Fragment(worker, worker, self.version)
        steps = self._open[worker].steps
        return None if steps == self._length else worker * self._length + steps

    def arrive(self, worker: int) -> int:
        if (fragment := self._open.get(worker)) is None:
            self.dropped += 1
            return self._workers * self._length
        fragment.steps += 1
        if fragment.steps == self._length:
            self._finished.append(fragment)
        return worker * self._length + fragment.steps - 1

    def fail(self, worker: int) -> int | None:
        return _latest_position(self._open.get(worker), self._length)

    def close(self) -> tuple[list[Fragment], list[int]] | None:
        if len(self._finished) < self._size:
            return None
        chosen = self._finished[: self._size]
        self.dropped += sum(x.steps for x in self._open.values()) - self._size * self._length
        self._open, self._finished = {}, []
        self.version += 1
        return chosen, sorted(set(range(self._workers)) - {x.worker for x in chosen})


def _latest_position(fragment: Fragment | None, length: int) -> int | None:
    return fragment.slot * length + fragment.steps - 1 if fragment and fragment.steps else None
