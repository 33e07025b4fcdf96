"""Puts agents into groups."""

import re
from collections.abc import Container, Mapping, Sequence

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_FLAGS, NOT_FOR_SPECS

_RESERVED = {*END_FLAGS, *NOT_FOR_SPECS, "next", "reward", "raw_reward", "collector", "index"}


def _free(name: str, taken: Container[str]) -> str:
    """Add underscores to a name until it is neither taken nor one of TorchRL's own keys."""
    while name in taken or name in _RESERVED:
        name += "_"
    return name


def default_groups(kinds: Mapping[str, object]) -> dict[str, list[str]]:
    """Group the agents whose names differ only in a final number, and whose kinds are equal.

    So ``chaser1`` and ``prey1`` are apart. As in TorchRL, a lone group ``agent`` is ``agents``.
    """
    groups: dict[str, list[str]] = {}
    chosen: dict[tuple[str, object], str] = {}
    for name, kind in kinds.items():
        stem = re.sub(r"[\W_]*\d+$", "", name) or "agent"
        if (stem, kind) not in chosen:
            chosen[stem, kind] = _free(name if stem in groups else stem, groups)
        groups.setdefault(chosen[stem, kind], []).append(name)
    return {"agents": groups["agent"]} if list(groups) == ["agent"] else groups


def checked_groups(
    groups: Mapping[str, Sequence[str]], shapes: Mapping[str, object]
) -> dict[str, list[str]]:
    """Return a user's ``groups``, if each agent is in one, beside agents of the same ``shapes``."""
    if not isinstance(groups, Mapping) or any(isinstance(x, str) or not x for x in groups.values()):
        raise UsageError(f"groups={groups} must map each group's name to a list of its agents.")
    if sorted(name for names in groups.values() for name in names) != sorted(shapes):
        raise UsageError(f"groups={dict(groups)} must hold each of {list(shapes)} exactly once.")
    for group, (first, *others) in groups.items():
        if odd := [name for name in others if shapes[name] != shapes[first]]:
            raise UsageError(
                f"groups: {first} and {odd[0]} have observations or actions of different sizes, "
                f"so they cannot both be in {group!r}."
            )
    return {_free(str(x), groups.keys() - {x}): list(names) for x, names in groups.items()}
