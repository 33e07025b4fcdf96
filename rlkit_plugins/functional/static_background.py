"""Convolutions that compute a batch's common background, and every repeated window, once.

The frames of a game mostly show the same background, so most of a convolution's windows hold the
same pixels in every image, and the rest repeat a few sprites. Here a layer's output is a table of
distinct feature vectors, and an index says which row each position of each image has. The
values and gradients are those of the dense layers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rlkit_plugins.functional.live_units import without_dead_units

_MOST_CHANGED = 0.5  # Past this share of the first windows, gathering costs more than it saves.
_HASH_BASE = 1_000_003
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


class Convolution(NamedTuple):
    weight: Tensor  # [filters, channels, kernel, kernel]
    bias: Tensor | None
    stride: int


def convolve_changes(images: Tensor, offset: int, layers: Sequence[Convolution]) -> Tensor | None:
    """Apply ReLU ``layers`` to ``images - offset``, uint8 ``[N, C, H, W]``, if that pays.

    Returns the channels-last result, or None. Its shapes depend on the data, so it is for eager
    code on a CPU.
    """
    weight, bias, stride = layers[0]
    kernel = weight.shape[-1]
    # Comparing and gathering several pixels as one word is several times faster.
    width = math.gcd(kernel, stride, images.shape[-1], 4)
    words = images.contiguous().view(_WORDS[width])
    background = _majority(words[:: max(1, len(words) // 3)][:3])
    differs = (words != background).view(torch.uint8).amax(1)
    changed = _any_in_window(differs, kernel, stride, width)
    if _share(changed) > _MOST_CHANGED or words.numel() > 2**30:
        return None
    # Gathering by flat offsets is several times faster than indexing an unfolded view.
    words = torch.cat([background, words])
    offsets = torch.arange(words[0].numel(), dtype=torch.int32).view(words.shape[1:])
    offsets = offsets.unfold(1, kernel, stride).unfold(2, kernel // width, stride // width)
    starts = (
        offsets[0, :, :, 0, 0]
        + torch.arange(len(words), dtype=torch.int32).view(-1, 1, 1) * words[0].numel()
    )
    starts = torch.cat([starts[0].flatten(), starts[1:][changed.bool()]])
    wanted = starts.unsqueeze(1) + offsets[:, 0, 0].flatten()
    patches = words.flatten().index_select(0, wanted.flatten()).view(wanted.shape)
    patches, row_of = _distinct(patches)
    patches = patches.view(torch.uint8).to(weight.dtype)
    table = _apply(patches.sub_(offset) if offset else patches, weight, bias)
    index = row_of[_table_rows(changed)]

    for weight, bias, stride in layers[1:]:
        kernel = weight.shape[-1]
        changed = _any_in_window(changed, kernel, stride)
        rows = index.unfold(1, kernel, stride).unfold(2, kernel, stride)
        rows = torch.cat([rows[0].flatten(0, 1), rows[1:][changed.bool()]])
        rows, row_of = _distinct(rows.flatten(1))
        table, weight = without_dead_units(table, weight.transpose(0, 1))
        patches = table.index_select(0, rows.flatten()).view(len(rows), -1)
        table = _apply(patches, weight.movedim(0, -1), bias)
        index = row_of[_table_rows(changed)]

    features = table.index_select(0, index[1:].flatten()).view(*index[1:].shape, -1)
    return features.movedim(-1, 1)


def _apply(patches: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # Even under autocast the table has the weights' dtype: a background row's gradient is the sum
    # of thousands of terms.
    return F.linear(patches, weight.flatten(1), bias).to(weight.dtype).relu_()


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return integer ``rows`` without their repeats, and where each one is in that result."""
    # Equal rows have equal hashes, so sorting by hash puts them side by side. The rows themselves
    # are then compared, so a collision can only leave a repeat in.
    factors = torch.full((rows.shape[1],), _HASH_BASE).cumprod(0, dtype=torch.int32)
    hashes = (rows * factors).sum(1, dtype=torch.int32)
    order = torch.from_numpy(hashes.numpy().argsort())  # Several times quicker than torch's.
    rows = rows.index_select(0, order)
    is_new = F.pad((rows[1:] != rows[:-1]).view(torch.uint8).amax(1), (1, 0), value=1)
    position = torch.empty_like(order).index_copy_(0, order, is_new.cumsum(0) - 1)
    return rows.index_select(0, is_new.nonzero().squeeze(1)), position


def _majority(samples: Tensor) -> Tensor:
    """Return ``[1, ...]`` values that two of three ``samples`` share, wherever two do."""
    first, second, third = samples[:1], samples[len(samples) // 2][None], samples[-1:]
    return torch.where(second == third, second, first)


def _any_in_window(flags: Tensor, kernel: int, stride: int, width: int = 1) -> Tensor:
    """Reduce uint8 ``[N, H, W / width]`` flags to one for each of a convolution's windows."""
    rows = flags.unfold(1, kernel, stride).amax(-1)
    columns = rows.unfold(2, kernel // width, stride // width).unbind(-1)
    return torch.stack(columns).amax(0)


def _share(changed: Tensor) -> float:
    return int(changed.count_nonzero()) / changed.numel()


def _table_rows(changed: Tensor) -> Tensor:
    """Return the ``[1 + N, h, w]`` table rows of the background, and then of each image."""
    shared = torch.arange(changed[0].numel()).view(1, *changed.shape[1:])
    own = changed.flatten().cumsum(0).view_as(changed) + (shared.numel() - 1)
    return torch.cat([shared, torch.where(changed.bool(), own, shared)])
