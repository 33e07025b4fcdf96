"""Compact batches, which store each observation once.

In a full batch, ``("next", key)`` repeats ``key`` one step later, except where an episode or the
batch ends. A compact batch drops those entries and keeps only the exceptions.
"""

from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor

from rlkit_plugins.tensor_level import Tensors, in_next

FINAL = ("collector", "final")


@dataclass(frozen=True, eq=False)
class FinalObservations:
    """The next observations that the following step does not hold.

    Entry ``i`` of each of ``values`` comes after step ``time[i]`` of env ``env[i]``.
    """

    batch_size: tuple[int, ...]
    env: Tensor
    time: Tensor
    values: Tensors

    def shifted(self, now: Tensor, final: Tensor) -> Tensor:
        """Return the next step's ``now``, ``[envs, time, ...]``, with ``final`` at the ends."""
        after = now.roll(-1, 1)
        after[self.env, self.time] = final
        return after


def final_observations(batch: TensorDictBase) -> FinalObservations | None:
    """Return what a compact batch keeps apart, or None for a full batch."""
    final = batch.get_non_tensor(FINAL, None)
    if final is not None and getattr(final, "batch_size", None) != tuple(batch.batch_size):
        raise ValueError(
            "This compact batch has been sliced or reshaped, so its final observations no longer "
            "line up. Estimate advantages, or call expand_batch, before doing that."
        )
    return final


def expand_batch(batch: TensorDictBase) -> TensorDictBase:
    """Return the full batch that a compact one stands for."""
    final = final_observations(batch)
    if final is None:
        return batch
    following = {in_next(k): final.shifted(batch[k], v) for k, v in final.values.items()}
    return batch.exclude(FINAL).copy().update(following)
