"""Steps a VMAS world on stacked tensors. Every use of a private VMAS name is here.

The entities stay the only store of state, and their properties are read again at every step. So
whatever a scenario changes, in a reset or a hook, takes effect.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit_plugins.capture import capture
from rlkit_plugins.envs.vmas.scenarios import import_vmas
from rlkit_plugins.functional.spheres import Settings, limited, move
from rlkit_plugins.tensor_level import Tensors

_NO_LIMIT = 1e15
_PAIRS_AT_ONCE = 2**15  # Past this many pairs of bodies, a CPU's cache cannot hold a substep.


class Uncovered(Exception):
    """The world uses something that the fast step does not cover. The message says what."""


def _move_tensors(settings: Settings, bodies: Tensors) -> Tensors:
    return {"moved": move(torch, settings, bodies)}


def _move_arrays(settings: Settings, bodies: Tensors) -> Tensors:
    """Do the same in numpy, whose operations cost a fraction of torch's at these sizes."""
    arrays = {key: value.numpy() for key, value in bodies.items()}
    envs = arrays["state"].shape[1]
    size = max(1, _PAIRS_AT_ONCE // arrays.get("reach", arrays["drag"]).size)
    if envs <= size:
        return {"moved": torch.from_numpy(move(np, settings, arrays))}
    parts = []
    for rows in (slice(start, start + size) for start in range(0, envs, size)):
        part = {key: x if x.shape[-1] == 1 else x[..., rows] for key, x in arrays.items()}
        parts.append(move(np, settings, part | {"state": arrays["state"][:, rows]}))
    return {"moved": torch.from_numpy(np.concatenate(parts, 1))}


class FastPhysics:
    """Stands in for ``world.step``."""

    def __init__(self, world: Any, *, compile: bool = False, cuda_graph: bool = False) -> None:
        self._world, core = world, import_vmas().simulator.core
        self._plain_world, self._agent, self._sphere = core.World, core.Agent, core.Sphere
        self._on_host = torch.device(world.device).type == "cpu"
        self._capture = partial(
            capture, compile=compile, cuda_graph=cuda_graph and not self._on_host
        )
        self._on_arrays = self._on_host and not compile
        self._movers: dict[Settings, Callable[[Tensors], Tensors]] = {}
        self._constants: dict[str, tuple[list[Any], Tensor]] = {}

    def step(self) -> None:
        """Advance the world, or raise ``Uncovered`` and leave it as it is."""
        world = self._world
        if type(world) is not self._plain_world or "step" in vars(world):
            raise Uncovered("it has a World of its own")
        if world.joints:
            raise Uncovered("it has joints")
        limits = [world.x_semidim, world.y_semidim, world._collision_force, world._linear_friction]
        limits += [x for a in world.agents for x in (a.max_f, a.f_range, a.max_t, a.t_range)]
        if Tensor in map(type, limits) or world._gravity.ndim != 1:
            raise Uncovered("its walls, gravity or limits on force differ between envs or axes")
        entities = world.entities
        movers = [entity for entity in entities if entity.movable]
        obstacles, reach = self._contacts(entities, movers)
        settings = Settings(
            world._substeps, world._sub_dt, float(world._collision_force), world._contact_margin
        )
        if settings not in self._movers:
            self._movers[settings] = (
                partial(_move_arrays, settings)
                if self._on_arrays
                else self._capture(partial(_move_tensors, settings))
            )
        if movers:
            self._translate(self._movers[settings], movers, obstacles, reach)
        if turners := [entity for entity in entities if entity.rotatable]:
            self._turn(self._movers[settings], turners)
        if world.dim_c:
            for agent in world.agents:
                if not agent.silent:
                    agent.state.c = agent.action.c

    def _contacts(self, entities: list[Any], movers: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return the fixed obstacles, and each mover's reach to all movers and obstacles."""
        solid = [entity for entity in entities if entity.collide]
        obstacles = [entity for entity in solid if not entity.movable]
        if shaped := [entity for entity in solid if type(entity.shape) is not self._sphere]:
            for entity, other in ((a, b) for a in shaped for b in solid):
                moving = entity.movable or entity.rotatable or other.movable or other.rotatable
                if moving and _collide(entity, other):
                    raise Uncovered(
                        f"{entity.name} is a {type(entity.shape).__name__} that collides"
                    )
        others = movers + obstacles
        reach = [[(-1.0,)] * len(others) for _ in movers]
        touches = False
        for row, mover in enumerate(movers):
            for column in range(row + 1, len(others)) if mover.collide else ():
                if _collide(mover, other := others[column]):
                    touches = True
                    reach[row][column] = (mover.shape.radius + other.shape.radius,)
                    if column < len(movers):
                        reach[column][row] = reach[row][column]
        return (obstacles, reach) if touches else ([], [])

    def _translate(
        self, advance: Callable, movers: list[Any], obstacles: list[Any], reach: list[Any]
    ) -> None:
        world, states = self._world, [entity.state for entity in movers]
        forces = self._applied(movers, "force", "max_f", "f_range", states[0].vel)
        parts = [s.pos for s in states] + [s.vel for s in states] + forces
        bodies = self._properties(movers, 2, [e.mass for e in movers], "linear_friction")
        bodies["state"] = torch.stack(parts + [entity.state.pos for entity in obstacles])
        self._add(bodies, "max_speed", [e.max_speed for e in movers], _NO_LIMIT, 1)
        self._add(bodies, "max_velocity", [e.v_range for e in movers], _NO_LIMIT, 2)
        self._add(bodies, "gravity", [e.gravity for e in movers], 0.0, 2)
        shared = world._gravity.view(2, 1, 1)
        bodies["gravity"] = shared + bodies["gravity"] if "gravity" in bodies else shared
        if (sides := [world.x_semidim, world.y_semidim]) != [None, None]:
            limits = [[[_NO_LIMIT if side is None else float(side)]] for side in sides]
            bodies["bounds"] = self._constant("bounds", limits)
        if reach:
            bodies["reach"] = self._constant("reach", reach)
        moved = advance(bodies)["moved"].unbind()
        for state, position, velocity in zip(states, moved, moved[len(states) :], strict=False):
            state.pos, state.vel = position, velocity

    def _turn(self, advance: Callable, turners: list[Any]) -> None:
        states = [entity.state for entity in turners]
        torques = self._applied(turners, "torque", "max_t", "t_range", states[0].ang_vel)
        state = torch.stack([s.rot for s in states] + [s.ang_vel for s in states] + torques)
        # Most agents may turn and never do. Only on the host is that free to find out.
        if self._on_host and not state.numpy()[len(states) :].any():
            return
        inertia = [entity.moment_of_inertia for entity in turners]
        bodies = self._properties(turners, 1, inertia, "angular_friction")
        moved = advance(bodies | {"state": state})["moved"].unbind()
        for own, angle, speed in zip(states, moved, moved[len(states) :], strict=False):
            own.rot, own.ang_vel = angle, speed

    def _applied(
        self, entities: list[Any], name: str, longest: str, largest: str, like: Tensor
    ) -> list[Tensor]:
        """Return each entity's own force or torque, and leave it within the agent's limits."""
        applied = []
        for entity in entities:
            if not isinstance(entity, self._agent):
                applied.append(torch.zeros_like(like))
                continue
            value = getattr(entity.state, name)
            limits = [getattr(entity, longest), getattr(entity, largest)]
            if limits != [None, None]:
                tensors = [x if x is None else value.new_full((), max(x, 1e-30)) for x in limits]
                setattr(entity.state, name, value := limited(torch, value.T, *tensors).T)
            applied.append(value if value.shape == like.shape else value.expand_as(like))
        return applied

    def _properties(
        self, entities: list[Any], dims: int, inertia: list[Any], friction: str
    ) -> Tensors:
        world = self._world
        bodies: Tensors = {}
        drags = [world._drag if entity.drag is None else entity.drag for entity in entities]
        self._add(bodies, "inertia", inertia, 1.0, dims)
        self._add(bodies, "drag", drags, 0.0, dims)
        shared = getattr(world, f"_{friction}")
        frictions = [getattr(entity, friction) for entity in entities]
        if shared > 0:
            frictions = [shared if own is None else own for own in frictions]
        self._add(bodies, "friction", frictions, 0.0, dims)
        return bodies

    def _add(
        self, bodies: Tensors, name: str, values: Sequence[Any], default: float, dims: int
    ) -> None:
        """Add a property, unless no entity has it. A tensor may give one value for each env."""
        kinds = set(map(type, values))
        if kinds == {type(None)}:
            return
        values = [default if value is None else value for value in values]
        if kinds <= {float, int, np.float64, type(None)}:
            bodies[name] = self._constant(f"{name}{dims}", [[[value] for value in values]])
            return
        world = self._world
        tensors = [
            torch.as_tensor(x, dtype=torch.float32, device=world.device).expand(
                world.batch_dim, dims
            )
            for x in values
        ]
        bodies[name] = torch.stack(tensors).detach().permute(2, 0, 1).contiguous()

    def _constant(self, name: str, numbers: list[Any]) -> Tensor:
        """Return ``numbers`` on the world's device, where they are sent only when they change."""
        if name not in self._constants or self._constants[name][0] != numbers:
            tensor = torch.tensor(numbers, dtype=torch.float32, device=self._world.device)
            self._constants[name] = (numbers, tensor)
        return self._constants[name][1]


def _collide(entity: Any, other: Any) -> bool:
    return entity is not other and entity.collides(other) and other.collides(entity)
