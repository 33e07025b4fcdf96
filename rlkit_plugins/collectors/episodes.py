"""Chooses whole episodes in a way that does not depend on their lengths."""

import torch
from torch import Tensor


class EpisodeQuota:
    """Asks each env for a number of episodes that is fixed before any is played.

    Taking the first ``episodes`` to finish would favour short ones. Where they do not divide
    evenly, the envs take turns at giving one more, by ``batch_index``.
    """

    def __init__(self, episodes: int, envs: int, batch_index: int) -> None:
        turns = torch.arange(episodes) + batch_index * episodes
        self._quota = torch.bincount(turns % envs, minlength=envs)
        self._left, self._missing = self._quota.tolist(), episodes

    def is_met_after(self, ended: list[int]) -> bool:
        """Count an episode for each of the envs ``ended``."""
        for env in ended:
            if self._left[env]:
                self._left[env] -= 1
                self._missing -= 1
        return not self._missing

    def chosen_steps(self, ends: Tensor) -> Tensor:
        """Return the flat index of the steps that belong to the quota, given ``[envs, time]``."""
        earlier_episodes = ends.cumsum(1) - ends.long()
        return (earlier_episodes < self._quota[:, None]).flatten().nonzero().squeeze(1)
