"""Compares the fast step with VMAS's on a world, before relying on it."""

from typing import Any

import torch
from torch import Tensor

from rlkit_plugins.envs.vmas.physics import FastPhysics, Uncovered

_FIELDS = ("pos", "vel", "rot", "ang_vel")
_TOLERANCE = 1e-4


def _read(world: Any) -> list[Tensor]:
    return [torch.cat([getattr(e.state, name) for name in _FIELDS], 1) for e in world.entities]


def _write(world: Any, states: list[Tensor]) -> None:
    for entity, state in zip(world.entities, states, strict=True):
        for name, value in zip(_FIELDS, state.split([2, 2, 1, 1], 1), strict=True):
            setattr(entity.state, name, value.clone())


def compare_with_vmas(world: Any) -> None:
    """Raise ``Uncovered`` unless both agree on a step from a crowded, moving version of ``world``.

    Its entities are then put back where they were.
    """
    before = _read(world)
    start = []
    for entity, state in zip(world.entities, before, strict=True):
        noise = 0.3 * torch.randn_like(state)
        moving = state.new_tensor([0, 0, *[entity.movable] * 2, 0, entity.rotatable])
        start.append(state * state.new_tensor([0.3, 0.3, 1, 1, 1, 1]) + noise * moving)
    for agent in world.agents:
        agent.state.force = torch.randn_like(agent.state.force)
        agent.state.torque = 1e-3 * torch.randn_like(agent.state.torque)
        if not agent.silent:
            agent.action.c = agent.state.c
    results = []
    try:
        for step in (FastPhysics(world).step, world.step):
            _write(world, start)
            step()
            results.append(torch.stack(_read(world)))
    finally:
        _write(world, before)
    ours, theirs = results
    errors = ((ours - theirs).abs() / (1 + theirs.abs())).amax(-1)
    # A contact's force starts with a jump, so rounding alone can part the two in a few envs.
    agreeing = (errors < _TOLERANCE).float().mean(1)
    if agreeing.min() < 0.75:
        name = world.entities[int(agreeing.argmin())].name
        raise Uncovered(f"in a trial step, the fast physics moved {name} differently")
