"""Scripted players for ``simple_tag``, against which learned ones can be measured."""

import torch
from torch import Tensor

from rlkit_plugins.envs.vmas.env import FastVmasEnv

_POINTS_A_CATCH = 10


def is_tag(env: FastVmasEnv) -> bool:
    """Whether the scenario is the bundled one, or derives from it, with each side in its groups."""
    modules = {cls.__module__ for cls in type(env.scenario).__mro__}
    sides = [{agent.adversary for agent in env.agents_of(group)} for group in env.group_map]
    return "vmas.scenarios.mpe.simple_tag" in modules and all(len(side) == 1 for side in sides)


def scripted_action(env: FastVmasEnv, group: str) -> Tensor:
    """Return the actions that push chasers straight at the nearest prey, and prey straight away."""
    players = env.agents_of(group)
    chasing = players[0].adversary
    own = torch.stack([agent.state.pos for agent in players], 1)
    theirs = torch.stack([a.state.pos for a in env.world.agents if a.adversary != chasing], 1)
    offsets = theirs.unsqueeze(1) - own.unsqueeze(2)
    nearest = offsets.take_along_dim(offsets.norm(dim=-1, keepdim=True).argmin(2, True), 2)
    directions = torch.nn.functional.normalize(env.group_actions[group].choices[:, :2], dim=-1)
    return ((nearest if chasing else -nearest) * directions).sum(-1).argmax(-1)


def catches(env: FastVmasEnv, returns: dict[str, float]) -> float | None:
    """Return the catches behind each group's mean return, unless the reward is shaped."""
    scenario = env.scenario
    if scenario.shape_adversary_rew:
        return None
    chasers = [returns[g] for g in env.group_map for agent in env.agents_of(g) if agent.adversary]
    return (chasers[0] if scenario.adversaries_share_rew else sum(chasers)) / _POINTS_A_CATCH
