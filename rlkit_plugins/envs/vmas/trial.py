"""Compares the fast step with VMAS's on a world, before relying on it."""

from typing import Any

import torch
from torch import Tensor

from rlkit_plugins.envs.vmas.physics import FastPhysics, Uncovered
from rlkit_plugins.errors import UsageError

_FIELDS = ("pos", "vel", "rot", "ang_vel")
_TOLERANCE = 1e-4


def _read(world: Any) -> list[Tensor]:
    return [torch.cat([getattr(e.state, name) for name in _FIELDS], 1) for e in world.entities]


def _write(world: Any, states: list[Tensor]) -> None:
    for entity, state in zip(world.entities, states, strict=True):
        for name, value in zip(_FIELDS, state.split([2, 2, 1, 1], 1), strict=True):
            setattr(entity.state, name, value.clone())


class _NoSums(dict):
    """Stands where VMAS's step leaves each entity's total force, which would otherwise go stale."""

    def __missing__(self, entity: Any) -> Tensor:
        raise UsageError(
            "The scenario reads the world's forces_dict or torques_dict, which only VMAS's own "
            'step fills. Pass physics="vmas".'
        )


def _reads_sums(scenario: Any) -> bool:
    """Whether a method of the scenario names those sums. Any other reader gets an error."""
    functions = [x for cls in type(scenario).__mro__ for x in vars(cls).values()]
    names = {name for x in functions if hasattr(x, "__code__") for name in x.__code__.co_names}
    return not names.isdisjoint({"forces_dict", "torques_dict"})


def compare_with_vmas(scenario: Any) -> None:
    """Raise ``Uncovered`` unless both agree on a step from a crowded, moving version of its world.

    Its entities are then put back where they were.
    """
    if _reads_sums(scenario):
        raise Uncovered("it reads the world's forces_dict or torques_dict")
    world = scenario.world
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
    world.forces_dict = world.torques_dict = _NoSums()
