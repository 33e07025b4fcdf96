"""Finds the episode boundaries in stored data."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit_plugins.keys import TRAJECTORY_IDS, Key, as_path


def done_flags(data: TensorDictBase, key: Key) -> Tensor:
    """Return the flags of the steps after which ``key`` starts anew, shaped like ``data``.

    As in TorchRL the outermost ``done`` governs, so the flags of a group that has the only ones
    have further dims. Data with none has no ends.
    """
    path = as_path(key)
    for depth in range(len(path)):
        done = data.get(("next", *path[:depth], "done"), None)
        if done is not None:
            return done.squeeze(-1) if done.ndim > data.ndim else done
    return torch.zeros(data.batch_size, dtype=torch.bool, device=data.device)


def episode_starts(data: TensorDictBase, key: Key, time: int) -> Tensor:
    """Flag the steps that do not follow the one before them on the batch dim ``time``."""
    first = done_flags(data, key).roll(1, time)
    like = data.batch_size + (1,) * (first.ndim - data.ndim)
    if (is_init := data.get("is_init", None)) is not None:
        first = first.to(is_init.device) | is_init.reshape(like)
    if (ids := data.get(TRAJECTORY_IDS, None)) is not None:
        first = first.to(ids.device) | (ids != ids.roll(1, time)).reshape(like)
    return first
