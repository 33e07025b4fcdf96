"""Imports the module that an env id names."""

import importlib
from types import ModuleType

from rlkit_plugins.errors import UsageError


def import_users_module(module: str, id: str) -> ModuleType:
    """A failure inside the module, such as an import of its own, keeps its traceback."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"{id} names the module {module!r}, which is not found.") from error
