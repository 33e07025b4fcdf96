"""A config as plain data, although its options may hold arrays or any object from Python."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training import files
from rlkit_plugins.training.config import walk

ARRAY, OBJECT = "_array_", "_object_"


def plain(value: Any, keep: Callable[[str, np.ndarray], object] | None = None) -> Any:
    """Return ``value`` as YAML and JSON can hold it.

    An array becomes the name of a file, with which it is given to ``keep``. Any other object
    leaves only the name of its type.
    """
    if isinstance(value, Mapping):
        return {_scalar(key): plain(item, keep) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, keep) for item in value]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        form = f"{value.dtype} {value.shape}".encode()
        name = f"data/{hashlib.sha256(form + value.tobytes()).hexdigest()[:16]}.npy"
        if keep is not None:
            keep(name, value)
        return {ARRAY: name}
    if type(scalar := _scalar(value)) in (bool, int, float, str, type(None)):
        return scalar
    return {OBJECT: f"{type(value).__module__}.{type(value).__qualname__}"}


def plain_config(config: Any, keep: Callable[[str, np.ndarray], object] | None = None) -> Any:
    """Return ``plain`` of each option, nested as the config is."""
    result: dict[str, Any] = {}
    for name, owner, item in walk(config):
        section = result
        for group in name.split(".")[:-1]:
            section = section.setdefault(group, {})
        section[item.name] = plain(getattr(owner, item.name), keep)
    return result


def as_builtin(value: Any) -> Any:
    """Return an option's value with Python's own numbers and lists, in place of numpy's."""
    if isinstance(value, Mapping):
        return {key: as_builtin(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(map(as_builtin, value)) if isinstance(value, list | tuple) else _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def store_arrays(config: Any, folder: Path) -> None:
    def keep(name: str, array: np.ndarray) -> None:
        if not (folder / name).exists():
            with files.replacing(folder / name) as draft:
                np.save(draft, array, allow_pickle=False)

    plain_config(config, keep)


def with_arrays(value: Any, folder: Path | None, option: str = "") -> Any:
    """Undo ``plain`` for the arrays that are stored in ``folder``. Raise for what is not."""
    if isinstance(value, list):
        return [with_arrays(item, folder, option) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() not in ({ARRAY}, {OBJECT}):
        return {k: with_arrays(x, folder, f"{option}.{k}".lstrip(".")) for k, x in value.items()}
    name = str(value.get(ARRAY))
    if folder is not None and re.fullmatch(r"data/\w+\.npy", name) and (folder / name).exists():
        return np.load(folder / name, allow_pickle=False)
    raise UsageError(
        f"{option} was given from Python as {value.get(OBJECT, 'an array')}, and is not stored "
        "here. Run that program again with the same run_dir to continue the run."
    )
