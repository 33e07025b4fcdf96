"""Values that are not arrays, such as text, lists and graphs, as vectors of a fixed length."""

import functools
import hashlib
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import iterate

from rlkit_plugins.errors import UsageError

ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
TEXT_WIDTH, MOST_ITEMS, MOST_EDGES = 64, 64, 256


@functools.lru_cache(4096)
def text_features(text: str) -> np.ndarray:
    """Return 64 numbers that differ between texts, and are more alike where words are shared.

    They are the sum of a fixed pseudo-random vector for each word, for each pair of neighbouring
    words, and for the whole text.
    """
    words = re.findall(r"\w+", text.casefold())
    terms = [*words, *map(" ".join, itertools.pairwise(words)), f"={text}"]
    digests = b"".join(hashlib.blake2b(x.encode(errors="surrogatepass")).digest() for x in terms)
    vectors = np.frombuffer(digests, np.uint8).reshape(-1, TEXT_WIDTH) / 127.5 - 1
    result = (vectors.sum(0) / len(terms) ** 0.5).astype(np.float32)
    result.flags.writeable = False
    return result


def is_text(space: Space) -> bool:
    """Whether its values are strings, as those of ``Text`` and of MiniGrid's missions are."""
    return space.dtype is not None and space.dtype.kind == "U"


def width(space: Space) -> int:
    """Return the length of what ``features`` gives."""
    match space:
        case _ if isinstance(space, ARRAYS):
            return spaces.flatdim(space)
        case _ if is_text(space):
            return TEXT_WIDTH
        case spaces.Dict() | spaces.Tuple():
            return sum(width(part) for _, part in children(space))
        case spaces.OneOf():
            return sum(1 + width(part) for part in space.spaces)
        case spaces.Sequence():
            return MOST_ITEMS * (1 + width(space.feature_space))
        case spaces.Graph():
            edge = 3 + (0 if space.edge_space is None else width(space.edge_space))
            return MOST_ITEMS * (1 + width(space.node_space)) + MOST_EDGES * edge
    raise UsageError(
        f"The observation space {space} is not one of gymnasium's own kinds. Wrap the env so that "
        "it uses those, such as Box or Discrete."
    )


def children(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[Any, Space]]:
    inner = space.spaces
    return inner.items() if isinstance(inner, dict) else enumerate(inner)


def outside_its_space(name: str, value: Any, space: Space) -> UsageError:
    return UsageError(
        f"The env gave {name} the value {value}, which is outside its space, {space}. "
        "Correct the space's size, start or dtype."
    )


def features(space: Space, value: Any) -> np.ndarray:
    """Return a vector that tells ``value`` from the space's other values.

    Each choice of a ``OneOf``, and each place for an item, node or edge, has a flag that says
    whether it is in use, and zeros if it is not.
    """
    match space:
        case spaces.Discrete() | spaces.MultiDiscrete() if (
            np.asarray(value, space.dtype) not in space
        ):
            raise outside_its_space("an observation's item", value, space)
        case _ if isinstance(space, ARRAYS):
            return np.asarray(spaces.flatten(space, value), np.float32)
        case spaces.Dict() | spaces.Tuple():
            return _joined(features(part, value[name]) for name, part in children(space))
        case spaces.OneOf():
            index, chosen = value
            return _joined(
                _places([features(part, chosen)] if place == index else [], 1, width(part))
                for place, part in enumerate(space.spaces)
            )
        case spaces.Sequence():
            items = iterate(space.stacked_feature_space, value) if space.stack else value
            return _listed(space.feature_space, items)
        case spaces.Graph():
            return _joined([_listed(space.node_space, value.nodes), _edges(space, value)])
    return text_features(str(value))


def _edges(space: spaces.Graph, graph: Any) -> np.ndarray:
    edges, size = list(() if graph.edge_links is None else graph.edge_links), 2
    if (kind := space.edge_space) is not None:
        size += width(kind)
        edges = [_joined([link, features(kind, graph.edges[i])]) for i, link in enumerate(edges)]
    return _places(edges, MOST_EDGES, size)


def _listed(space: Space, items: Iterable[Any]) -> np.ndarray:
    return _places([features(space, item) for item in items], MOST_ITEMS, width(space))


def _places(rows: list[np.ndarray], count: int, size: int) -> np.ndarray:
    if len(rows) > count:
        raise UsageError(
            f"An observation has {len(rows)} items, nodes or edges, and there are places for "
            f"{count}. Wrap the env so that it gives a Box of the size that you need."
        )
    table = np.zeros((count, 1 + size), np.float32)
    if rows:
        table[: len(rows), 0], table[: len(rows), 1:] = 1, rows
    return table.ravel()


def _joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.float32), *parts], dtype=np.float32)
