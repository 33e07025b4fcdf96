"""The motion of discs that push each other apart, in many envs at once.

``xp`` is torch, or numpy for arrays. Inside, vectors are ``[dims, bodies, envs]``, so that every
operation runs along the envs. Nothing depends on the values, so a step is one fixed graph.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rlkit_plugins.functional.statistics import Numbers

_COINCIDENT = 1e-6  # Centres this close have no direction to be pushed in.
_TINY = 1e-30


class Settings(NamedTuple):
    substeps: int
    duration: float  # Of one substep.
    stiffness: float
    softness: float  # The overlap over which a contact's force sets in.


def move(xp: Any, settings: Settings, bodies: Mapping[Any, Numbers]) -> Numbers:
    """Return positions and then velocities, ``[2 * movers, envs, dims]``, one step later.

    The method is semi-implicit Euler. With one dim, the same laws turn a body about its axis.

    ``bodies`` holds ``state``, ``[3 * movers + obstacles, envs, dims]``: the movers' positions,
    velocities and applied forces, and then the positions of fixed obstacles. The rest broadcast to
    ``[dims, movers, envs]``, and all but the first two are optional:

    - ``inertia``, and ``drag``, the share of velocity that is lost as a step begins;
    - ``gravity`` and ``friction``, as accelerations;
    - ``max_speed``, ``max_velocity`` along each axis, and ``bounds`` on ``±position``;
    - ``reach``, ``[movers, movers + obstacles, 1]``: the distance at which two centres touch, or a
      negative number if they pass through each other.
    """
    state, inertia, step = bodies["state"], bodies["inertia"], settings.duration
    movers = inertia.shape[1]
    state = xp.stack([state[..., dim] for dim in range(state.shape[-1])])
    position, velocity = state[:, :movers], state[:, movers : 2 * movers]
    steady = state[:, 2 * movers : 3 * movers] * (step / inertia)
    obstacles, response = state[:, 3 * movers :], settings.stiffness * step / inertia
    if "gravity" in bodies:
        steady = steady + bodies["gravity"] * step
    max_speed = bodies["max_speed"] + _TINY if "max_speed" in bodies else None
    for substep in range(settings.substeps):
        change = steady
        if "friction" in bodies:
            # It opposes the motion, and can stop it but not reverse it.
            slowing = xp.minimum(bodies["friction"] * step, abs(velocity))
            change = change - velocity / (length(xp, velocity) + _TINY) * slowing
        if "reach" in bodies:
            others = xp.concatenate([position, obstacles], 1)
            change = change + response * _push(
                xp, position, others, bodies["reach"], settings.softness
            )
        velocity = (velocity * (1 - bodies["drag"]) if substep == 0 else velocity) + change
        velocity = limited(xp, velocity, max_speed, bodies.get("max_velocity"))
        position = limited(xp, position + velocity * step, None, bodies.get("bounds"))
    moved = xp.concatenate([position, velocity], 1)
    return xp.stack(list(moved), -1)


def _push(xp: Any, position: Numbers, others: Numbers, reach: Numbers, softness: float) -> Numbers:
    """Sum, over the bodies that touch each mover, softplus(overlap) along the line of centres."""
    apart = position[:, :, None] - others[:, None]
    distance = length(xp, apart)
    overlap = reach - distance
    # The limits change nothing that counts, and keep exp finite and quick.
    exponent = overlap.clip(0.0, 20 * softness) * (-1 / softness)
    depth = overlap + softness * xp.log(1 + xp.exp(exponent))
    touching = (overlap >= 0) & (distance >= _COINCIDENT)
    return (apart * (depth * touching / (distance + _TINY))).sum(2)


def length(xp: Any, vectors: Numbers) -> Numbers:
    squares = vectors * vectors
    return xp.sqrt(squares[0] + squares[1] if len(vectors) == 2 else squares[0])


def limited(xp: Any, vectors: Numbers, longest: Numbers | None, largest: Numbers | None) -> Numbers:
    """Shorten ``vectors`` to ``longest``, which is positive, then clip them to ``±largest``."""
    if longest is not None:
        vectors = vectors * (longest / xp.maximum(length(xp, vectors), longest))
    return vectors if largest is None else xp.minimum(xp.maximum(vectors, -largest), largest)
