"""A user's own YAML file of options."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import nearest_option, set_option, walk
from rlkit_plugins.training.migrations import upgrade_config


def read_options(path: Path, schema: type) -> dict[str, Any]:
    """Return the file's options, checked against the schema. ``preset`` may be among them."""
    try:
        with path.open("rb") as file:
            loaded = OmegaConf.load(file)
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    if not isinstance(loaded, DictConfig):
        raise UsageError(f"{path} must hold options and their values, such as total_steps: 1e6.")
    options: Any = OmegaConf.to_container(loaded)
    if {"run_dir", "init_from", "threads", "compile", "env", "eval"} <= options.keys():
        options = upgrade_config(options, path.parent)  # It is a run's own config.yaml.
    if "defaults" not in options:
        try:
            _check(
                {k: x for k, x in options.items() if k not in ("preset", "hydra")},
                options,
                schema(),
            )
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
    return options


def _value(config: Any, name: str) -> Any:
    return next((getattr(x, item.name) for option, x, item in walk(config) if option == name), None)


def _check(given: dict[str, Any], into: dict[str, Any], config: Any, prefix: str = "") -> None:
    """Write each value of ``given`` back ``into`` its place, as the type that its option has."""
    known = [name for name, _, _ in walk(config)]
    for key, value in list(given.items()):
        name = f"{prefix}{key}"
        if "." in str(key) and not prefix:
            group, _, rest = key.partition(".")
            raise UsageError(f"Write {key} as {rest}, indented under a line `{group}:`.")
        is_section = any(x.startswith(f"{name}.") for x in known)
        if value is None and (is_section or isinstance(_value(config, name), dict | list)):
            del into[key]  # All of its lines are commented out.
        elif name in known:
            if "${" not in str(value):
                into[key] = set_option(config, name, value)
        elif isinstance(value, dict) and is_section:
            _check(value, value, config, f"{name}.")
        else:
            raise UsageError(f"There is no option {name!r}. {nearest_option(name, known)}")
