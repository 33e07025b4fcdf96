"""Finds a NaN or an infinity that an env has put into a batch."""

import math
from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from rlkit_plugins.compact import FINAL, expand_batch
from rlkit_plugins.errors import NotFiniteError
from rlkit_plugins.keys import ENV_IDS, Key, as_path, beside, in_next


class FiniteCheck:
    """Looks at the rewards, and at the float observations among ``inputs``."""

    def __init__(self, env: EnvBase, inputs: Sequence[Key]) -> None:
        specs = env.observation_spec
        self._seen = [
            k for k in inputs if k in specs.keys(True) and specs[k].dtype.is_floating_point
        ]
        raw = [beside(key, "raw_reward") for key in env.reward_keys]
        self._rewards = [*(key for key in raw if key in specs.keys(True)), *env.reward_keys]

    def __call__(self, batch: TensorDictBase, step: int) -> None:
        """``step`` is the run's, before the batch."""
        final = batch.get_non_tensor(FINAL, None)
        values = [batch.get(key) for key in (*self._seen, *map(in_next, self._rewards))]
        values += [batch.get(in_next(k)) if final is None else final.values[k] for k in self._seen]
        if not all(math.isfinite(value.sum()) for value in values):
            self._explain(expand_batch(batch), step)

    def _explain(self, batch: TensorDictBase, step: int) -> None:
        found: list[tuple[int, int, Key, torch.Tensor]] = []
        for key in (*self._seen, *map(in_next, (*self._seen, *self._rewards))):
            bad = ~batch[key].isfinite().reshape(
                -1, batch.shape[-1], batch[key].numel() // batch.numel()
            )
            if len(times := (bad := bad.any(-1)).any(0).nonzero()):
                found.append((int(times[0]), len(found), key, bad[:, int(times[0])]))
        if not found:
            return  # Only a sum overflowed.
        time, _, key, rows = min(found, key=lambda entry: entry[:2])
        name = ".".join(as_path(key)).removeprefix("next.").replace("raw_reward", "reward")
        envs = batch[ENV_IDS][:, 0] if ENV_IDS in batch else torch.arange(len(rows))
        # Shared statistics spread one env's NaN to all, so then the env is unknown.
        which = "An env" if rows.all() else f"Env {int(envs.cpu()[rows.cpu()][0])}"
        raise NotFiniteError(
            f"{which} gave NaN or infinity in {name!r}, at about step "
            f"{step + (time + 1) * len(rows):,} of the run."
        )
