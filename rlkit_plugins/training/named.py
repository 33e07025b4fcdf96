"""Builds the objects that a config names: a user's wrappers, transforms and trunk."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rlkit_plugins.errors import UsageError

TARGET = "_target_"  # As in Hydra.


def factory(entry: Any, option: str, *, wraps: bool = False, **offered: Any) -> partial:
    """Return the callable that ``entry`` names, with its arguments bound.

    ``entry`` is ``module.Name``, or a mapping with that under ``_target_``, keyword arguments, and
    any positional ones under ``_args_``. Arguments may be such mappings themselves; one with
    ``_partial_: true`` is left uncalled. If the callable ``wraps``, the caller will pass it an env.
    Each of ``offered`` is passed only if the callable has a parameter of that name.
    """
    arguments = dict(entry) if isinstance(entry, Mapping) else {TARGET: entry}
    name, unfinished = arguments.pop(TARGET, None), arguments.pop("_partial_", False)
    if not isinstance(name, str):
        raise UsageError(f"{option}: {entry} must be module.Name, or hold that under {TARGET}.")
    target = _resolve(name, option)
    # YAML has no tuples, which gymnasium wants for shapes and TorchRL for nested keys.
    arguments = {
        key: _argument(value, option, as_tuple=wraps or key.endswith("key"))
        for key, value in arguments.items()
    }
    leading = arguments.pop("_args_", ())
    if wraps and leading:
        raise UsageError(f"{option}: the env comes first, so give {name} keyword arguments.")
    if not unfinished:
        signature = inspect.signature(target)
        arguments = {k: v for k, v in offered.items() if k in signature.parameters} | arguments
        try:
            signature.bind(*[None] * wraps, *leading, **arguments)
        except TypeError as error:
            raise UsageError(f"{option}: {name}: {error}.") from error
    return partial(target, *leading, **arguments)


def _argument(value: Any, option: str, *, as_tuple: bool) -> Any:
    if isinstance(value, list):
        items = [_argument(item, option, as_tuple=True) for item in value]
        return tuple(items) if as_tuple else items
    if not (isinstance(value, Mapping) and TARGET in value):
        return value
    return factory(value, option) if value.get("_partial_") else factory(value, option)()


def _resolve(name: str, option: str) -> Callable[..., Any]:
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{option}: cannot import {name}. {error}") from error
    if not callable(target):
        raise UsageError(f"{option}: {name} is not a class or a function.")
    return target
