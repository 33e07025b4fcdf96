"""The config that a run folder stores: reading it back, and comparing it with another."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import (
    A2CConfig,
    PPOConfig,
    RunConfig,
    check_ranges,
    set_option,
    walk,
)
from rlkit_plugins.training.migrations import upgrade_config
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.plain import plain, plain_config

RecipeConfig = PPOConfig | A2CConfig | DQNConfig
RECIPES: dict[type, str] = {PPOConfig: "ppo", A2CConfig: "a2c", DQNConfig: "multi-agent-dqn"}
# Where and how a run executes, which is no part of the experiment.
CIRCUMSTANCES = (
    *("run_dir", "device", "compile", "precision", "threads", "acting_threads", "env.watch"),
    "overlap",
    *("checkpoint_seconds", "checkpoint_steps", "curves_seconds", "loggers", "wandb_project"),
    *("workers.address", "workers.ray_options", "workers.timeout", "workers.max_failures"),
)


def as_yaml(config: RunConfig) -> str:
    return yaml.safe_dump(plain_config(config), sort_keys=False, allow_unicode=True)


def read_saved(run_dir: Path) -> dict[str, Any]:
    """Return ``config.yaml`` as plain data. Nothing that it names is imported."""
    path = run_dir / "config.yaml"
    try:
        saved = yaml.safe_load(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(f"{run_dir} is not a run folder: it has no config.yaml.") from error
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    if not (isinstance(saved, dict) and isinstance(saved.get("env"), dict) and "gamma" in saved):
        raise UsageError(f"{path} is not the config of an rlkit run.")
    return upgrade_config(saved, run_dir)


def to_config(saved: Mapping[str, Any], schema: type | None = None) -> RecipeConfig:
    """Return the recipe's config, or a user's own subclass of it, ``schema``.

    Options that are newer than the run keep their defaults.
    """
    kind = DQNConfig if "per_group" in saved else PPOConfig if "epochs" in saved else A2CConfig
    if schema is not None and not issubclass(schema, kind):
        raise UsageError(f"This is a run of {RECIPES[kind]}, which another recipe cannot continue.")
    config: RecipeConfig = (schema or kind)()
    for name, _, _ in walk(config):
        *groups, key = name.split(".")
        own = saved.get(groups[0], {}) if groups else saved
        if isinstance(own, Mapping) and key in own:
            set_option(config, name, own[key])
    check_ranges(config)
    return config


def experiment(config: RunConfig) -> dict[str, Any]:
    """Return the options that make a run the experiment that it is, as YAML would store them."""
    values = {name: getattr(owner, item.name) for name, owner, item in walk(config)}
    kept = {name: value for name, value in values.items() if name not in CIRCUMSTANCES}
    return plain(kept)


def differences(config: RunConfig, saved: Mapping[str, Any], among: str = "") -> list[str]:
    """Describe each option that begins with the pattern ``among``, and is not as it was saved."""
    now, before = experiment(config), experiment(to_config(saved, None if among else type(config)))
    return [
        f"{name}={before[name]} there and {value} here"
        for name, value in now.items()
        if re.match(among, name) and _has(saved, name) and before[name] != value
    ]


def _has(saved: Mapping[str, Any], name: str) -> bool:
    group, _, key = name.rpartition(".")
    return key in (saved.get(group, {}) if group else saved)
