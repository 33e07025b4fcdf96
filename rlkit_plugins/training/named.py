"""Builds the objects that a config names: a user's wrappers, transforms and trunk."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rlkit_plugins.errors import UsageError

TARGET = "_target_"  # As in Hydra.


def factory(entry: Any, option: str, *, positional: int = 0, **offered: Any) -> partial:
    """Return the callable that ``entry`` names, with its arguments bound.

    ``entry`` is ``module.Name``, or a mapping with that under ``_target_`` and keyword arguments,
    which may be such mappings themselves; one with ``_partial_: true`` is left uncalled. The
    caller will add ``positional`` arguments. Each of ``offered`` is passed only if the callable
    has a parameter of that name.
    """
    arguments = dict(entry) if isinstance(entry, Mapping) else {TARGET: entry}
    name = arguments.pop(TARGET, None)
    if not isinstance(name, str):
        raise UsageError(f"{option}: {entry} must be module.Name, or hold that under {TARGET}.")
    target = _resolve(name, option)
    arguments = {key: _argument(value, option) for key, value in arguments.items()}
    signature = inspect.signature(target)
    arguments = {k: v for k, v in offered.items() if k in signature.parameters} | arguments
    try:
        signature.bind(*[None] * positional, **arguments)
    except TypeError as error:
        raise UsageError(f"{option}: {name}: {error}.") from error
    return partial(target, **arguments)


def _argument(value: Any, option: str) -> Any:
    if isinstance(value, list):
        return [_argument(item, option) for item in value]
    if not (isinstance(value, Mapping) and TARGET in value):
        return value
    if not value.get("_partial_"):
        return factory(value, option)()
    rest = {k: _argument(v, option) for k, v in value.items() if k not in (TARGET, "_partial_")}
    return partial(_resolve(value[TARGET], option), **rest)


def _resolve(name: str, option: str) -> Callable[..., Any]:
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{option}: cannot import {name}. {error}") from error
    if not callable(target):
        raise UsageError(f"{option}: {name} is not a class or a function.")
    return target
