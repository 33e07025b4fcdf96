"""A replay buffer at the tensor level.

TorchRL's costs about a millisecond a call, and its prioritised sampler loads only beside the one
torch that it was built with.
"""

import json

import torch
from torch import Tensor

from rlkit_plugins.tensor_level import Tensors

_PRIORITY_EXPONENT, _SMALLEST_ERROR = 0.3, 1e-8  # Both apply to squared errors.
_WEIGHT_EXPONENT = 0.5


class RingBuffer:
    """Keeps the newest ``size`` rows, and reads nothing back from their device.

    Args:
        prioritized: draw rows by their errors, with a ``"priority_weight"`` (Schaul et al. 2016).
        device: where rows are kept. That of the first ones by default.
    """

    def __init__(
        self, size: int, prioritized: bool = False, device: torch.device | str | None = None
    ) -> None:
        self.size, self.prioritized, self._device = size, prioritized, device
        self.columns: Tensors = {}
        self._priorities = torch.empty(0)
        self._written = 0

    def __len__(self) -> int:
        return min(self._written, self.size)

    def extend(self, rows: Tensors) -> None:
        """Add ``rows``, oldest first. They get the highest priority so far."""
        rows = {key: value.to(self._device) for key, value in rows.items()}
        first = next(iter(rows.values()))
        if not self.columns:
            self.columns = {key: x.new_empty(self.size, *x.shape[1:]) for key, x in rows.items()}
            self._priorities = torch.ones(self.size if self.prioritized else 0, device=first.device)
        count = min(len(first), self.size)
        index = torch.arange(self._written, self._written + count, device=first.device) % self.size
        for key, column in self.columns.items():
            column.index_copy_(0, index, rows[key][-count:])
        if self.prioritized and len(self):
            self._priorities[index] = self._priorities[: len(self)].max()
        self._written += count

    def sample(self, count: int) -> tuple[Tensors, Tensor]:
        """Return ``count`` rows, drawn with replacement, and their index."""
        sample: Tensors = {}
        if self.prioritized:
            priorities = self._priorities[: len(self)]
            totals = priorities.cumsum(0, dtype=torch.float64)
            draws = torch.rand(count, dtype=totals.dtype, device=totals.device) * totals[-1]
            index = torch.searchsorted(totals, draws)
            sample["priority_weight"] = (priorities[index] / priorities.min()) ** -_WEIGHT_EXPONENT
        else:
            index = torch.randint(len(self), (count,), device=self._priorities.device)
        return sample | {key: x.index_select(0, index) for key, x in self.columns.items()}, index

    def update_priorities(self, index: Tensor, squared_errors: Tensor) -> None:
        self._priorities[index] = (squared_errors.flatten() + _SMALLEST_ERROR) ** _PRIORITY_EXPONENT

    def state_dict(self) -> dict[str, Tensor]:
        """Return views of the rows so far, each column under its key as JSON."""
        columns = {json.dumps(key): value[: len(self)] for key, value in self.columns.items()}
        own = {"written": torch.tensor(self._written), "priorities": self._priorities[: len(self)]}
        return own | columns if columns else {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.columns, self._written = {}, 0
        if not state:
            return
        keys = {name: json.loads(name) for name in state if name not in ("written", "priorities")}
        self.extend({tuple(k) if isinstance(k, list) else k: state[n] for n, k in keys.items()})
        self._priorities[: len(self)] = state["priorities"]
        self._written = int(state["written"])
