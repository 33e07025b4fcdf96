"""Compact batches, which store each observation once.

In a full batch, ``("next", key)`` repeats ``key`` one step later, except where an episode or the
batch ends. A compact batch drops those entries and keeps only the exceptions.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor

from rlkit_plugins.keys import TRAJECTORY_IDS, in_next
from rlkit_plugins.tensor_level import Tensors

FINAL = ("collector", "final")

NextAt = Callable[[Tensor, Tensor], Tensors]
"""Returns the observations that came after the steps at the given env and time indices."""


@dataclass(frozen=True, eq=False)
class FinalObservations:
    """The next observations that the following step does not hold.

    Entry ``i`` of each of ``values`` comes after step ``time[i]`` of env ``env[i]``.
    ``trajectories`` are the batch's ids, which show whether it is still in that order.
    """

    trajectories: Tensor
    env: Tensor
    time: Tensor
    values: Tensors

    def shifted(self, now: Tensor, final: Tensor) -> Tensor:
        """Return the next step's ``now``, ``[envs, time, ...]``, with ``final`` at the ends."""
        after = now.roll(-1, 1)
        after[self.env, self.time] = final
        return after


def keep_final_observations(batch: TensorDictBase, next_at: NextAt) -> None:
    """Complete a batch that has no observations under ``"next"`` as a compact one."""
    ends = batch["next", "done"].reshape(batch.batch_size).clone()
    ends[:, -1] = True
    env, time = ends.nonzero().unbind(1)
    final = FinalObservations(batch[TRAJECTORY_IDS].clone(), env, time, next_at(env, time))
    batch.set_non_tensor(FINAL, final)


def final_observations(batch: TensorDictBase) -> FinalObservations | None:
    """Return what a compact batch keeps apart, or None for a full batch."""
    final = batch.get_non_tensor(FINAL, None)
    if final is not None and not (
        isinstance(final, FinalObservations)
        and final.trajectories.equal(batch[TRAJECTORY_IDS].to(final.trajectories.device))
    ):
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
