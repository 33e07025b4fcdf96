"""Stores steps as they arrive, and assembles fragments into a batch."""

from collections.abc import Sequence

import numpy as np

from rlkit_plugins.keys import CUT
from rlkit_plugins.spaces import Arrays


class FragmentStore:
    """Holds ``slots`` fragments of ``length`` steps, each step with a worker's ``envs`` rows."""

    def __init__(self, slots: int, length: int, envs: int) -> None:
        self._length, self._envs, self._positions = length, envs, slots * length
        self._columns: Arrays = {}

    def write(self, positions: Sequence[int], rows: Arrays) -> None:
        # Most calls have one worker's step, and an integer index is the quickest.
        index = positions[0] if len(positions) == 1 else np.array(positions)
        for key, value in rows.items():
            if (column := self._columns.get(key)) is None:
                shape = (self._positions, self._envs, *value.shape[1:])
                column = self._columns[key] = np.zeros(shape, value.dtype)
            several = len(positions) > 1
            column[index] = value.reshape(len(positions), *column.shape[1:]) if several else value

    def cut(self, position: int) -> None:
        """Make a step a truncation, in the envs whose episodes it does not end already."""
        going = ~self._columns["next", "done"][position]
        for key in (CUT, ("next", "truncated"), ("next", "done")):
            self._columns[key][position] |= going

    def take(self, slots: Sequence[int]) -> Arrays:
        """Return new arrays of shape ``[slots * envs, length, ...]``."""
        batch = {}
        for key, column in self._columns.items():
            chosen = column.reshape(-1, self._length, *column.shape[1:])[slots].swapaxes(1, 2)
            batch[key] = np.ascontiguousarray(chosen).reshape(-1, self._length, *column.shape[2:])
        return batch
