"""Turns a stored config into one that runs here and now."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import (
    OnPolicyConfig,
    check_ranges,
    nearest_option,
    set_option,
    walk,
)
from rlkit_plugins.training.machine import fit_to_this_machine
from rlkit_plugins.training.plain import with_arrays
from rlkit_plugins.training.saved_config import CIRCUMSTANCES, RecipeConfig, read_saved, to_config
from rlkit_plugins.training.trust import check_trust

_CHANGEABLE = (
    *("total_steps", "total_batches", "target_return", "lr_end", "clip_end", "log_steps"),
    *("eval.every", "eval.share", "eval.gif_steps", "eval.gif_every", "eval.gif_every_episodes"),
    "eval.max_steps",
    *(name for name in CIRCUMSTANCES if name != "run_dir"),
)


def reopen(
    saved: Mapping[str, Any],
    folder: Path,
    trust_code: bool,
    changes: Mapping[str, Any],
    *,
    local: bool = False,
    schema: type | None = None,
) -> RecipeConfig:
    """Return the config with ``changes``. With ``local``, it uses no cluster and no logger.

    ``folder`` is the run's, which holds any arrays that the config names.
    """
    config = to_config(with_arrays(dict(saved), folder), schema)
    if local or "loggers" in changes:
        config.loggers = []  # Those that the user gives need no vouching.
    if isinstance(config, OnPolicyConfig) and config.workers.used:
        workers = config.workers
        if local:
            workers.backend, workers.address, workers.ray_options = "process", None, {}
        elif "workers.address" in changes:
            workers.address = None
    check_trust(config, trust_code)
    if trust_code and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # A user's own modules may be here, as they were in training.
    fit_to_this_machine(config, changes.get("device"))
    options = [name for name, _, _ in walk(config)]
    for name, value in changes.items():
        if name not in options:
            raise UsageError(f"There is no option {name!r}. {nearest_option(name, options)}")
        if name not in _CHANGEABLE:
            allowed = ", ".join(option for option in _CHANGEABLE if option in options)
            raise UsageError(
                f"{name} cannot change within a run. Start a new one with init_from, or change "
                f"only {allowed}."
            )
        if value is None and name in ("total_steps", "eval.every"):
            raise UsageError(f"{name} of a run that has begun must be a number.")
        set_option(config, name, value)
    if "eval.share" not in changes and (changes.get("eval.every") or changes.get("target_return")):
        config.eval.share = 1.0  # These evaluations are asked for.
    check_ranges(config)
    return config


def config_to_resume(
    run_dir: str | Path, trust_code: bool, changes: Mapping[str, Any], schema: type | None = None
) -> Any:
    """Return the config with which a recipe's ``train`` continues the run."""
    run_dir = Path(run_dir).expanduser()
    config = reopen(read_saved(run_dir), run_dir, trust_code, changes, schema=schema)
    vars(config).update(run_dir=str(run_dir), resumed=True)
    return config
