"""Turns consecutive batches into n-step transitions, for replay."""

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right

from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional.q_values import team_reward
from rlkit_plugins.keys import ACTIVE, STEPS_TO_NEXT, TEAM_ACTIVE, TEAM_REWARD, as_path, beside
from rlkit_plugins.tensor_level import leaves


class NStepTransitions:
    """Makes each step's ``"next"`` the one ``steps`` later, or the last of its episode.

    Every ``reward`` becomes the discounted sum on the way, and ``"steps_to_next_obs"`` says how
    many steps that is. TorchRL's ``MultiStep`` shortens the returns at the end of each batch; this
    holds those steps back until the next, so the result does not depend on how batches are cut.
    An agent that turns inactive on the way collects no more, and stays inactive. So a group with
    such a mask also gets ``"team_reward"``, the same sum over its active agents' mean reward, and
    keeps the true mask as ``"team_mask"``. A mixer learns from those.
    """

    def __init__(self, gamma: float, steps: int) -> None:
        if steps < 1 or not 0 <= gamma <= 1:
            raise UsageError(f"steps={steps} must be positive, and gamma={gamma} between 0 and 1.")
        self.gamma, self.steps = gamma, steps
        self._held: TensorDictBase | None = None

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        """Return the steps of ``batch``, ``[envs, time]``, and of earlier ones, that are ready."""
        if self.steps == 1:
            return batch
        if batch.ndim != 2:
            raise UsageError(f"NStepTransitions takes [envs, time], not {list(batch.batch_size)}.")
        batch = batch if self._held is None else torch.cat([self._held, batch], 1)
        ready = max(0, batch.batch_size[1] - self.steps + 1)
        self._held, result = batch[:, ready:].clone(), batch[:, :ready].copy()
        if not ready:
            return result
        outcome = leaves(batch["next"])
        for key in [
            k for k in outcome if as_path(k)[-1] == ACTIVE and beside(k, "reward") in outcome
        ]:
            reward, team = outcome[beside(key, "reward")], beside(key, TEAM_REWARD)
            outcome[team] = team_reward(reward, batch[key].reshape(reward.shape)).expand_as(reward)
        summed = ("reward", TEAM_REWARD)
        rewards = {k: x[:, :ready] for k, x in outcome.items() if as_path(k)[-1] in summed}
        active = {k: x[:, :ready] for k, x in outcome.items() if as_path(k)[-1] == ACTIVE}
        done = outcome["done"].squeeze(-1)
        going, taken = ~done[:, :ready], torch.ones_like(done[:, :ready], dtype=torch.int64)
        for ahead in range(1, self.steps):
            later = slice(ahead, ahead + ready)
            for key, total in rewards.items():
                counts = expand_as_right(going, total)
                acting = active.get(beside(key, ACTIVE))
                if acting is not None and as_path(key)[-1] != TEAM_REWARD:
                    counts = counts & expand_as_right(acting, total)
                rewards[key] = total + self.gamma**ahead * outcome[key][:, later].where(counts, 0)
            for key, flags in active.items():
                active[key] = flags & (outcome[key][:, later] | ~expand_as_right(going, flags))
            taken, going = taken + going, going & ~done[:, later]
        env = torch.arange(len(done), device=done.device).unsqueeze(1)
        last = torch.arange(ready, device=done.device) + taken - 1
        final = batch["next"][env, last]
        present = {beside(key, TEAM_ACTIVE): final[key] for key in active}
        result["next"] = final.update(rewards | active | present)
        return result.set(STEPS_TO_NEXT, taken)
