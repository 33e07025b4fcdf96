"""Leaves out the ReLU units that are zero throughout a batch.

A game's frames are so alike that this is often half of them. Such a unit adds nothing to the next
layer and gets no gradient, so values and gradients are the dense ones. Shapes depend on the data.
"""

from torch import Tensor

_MOST_LIVE = 0.85  # Past this share, picking them costs more than it saves.


def without_dead_units(activations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Drop the zero columns of ``activations``, ``[rows, units]``, and their ``weights`` rows."""
    live = activations.detach().amax(0).nonzero().squeeze(1)
    if not 0 < len(live) <= _MOST_LIVE * len(weights):
        return activations, weights
    return activations.gather(1, live.expand(len(activations), -1)), weights.index_select(0, live)
