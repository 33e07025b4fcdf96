"""Continues a run with the recipe that made it."""

import importlib
from pathlib import Path
from typing import Any

from rlkit_plugins.training.folder import STOCK, check_recipe
from rlkit_plugins.training.reopening import config_to_resume
from rlkit_plugins.training.saved_config import RECIPES


def resume(run: str | Path, /, *, trust_code: bool = False, **changes: Any) -> dict[str, Any]:
    """Continue the run from its latest checkpoint, and return its summary.

    Args:
        trust_code: import the code that the run's config names, whatever it is.
        changes: options such as ``total_steps``, which extends the run, or ``device``.
    """
    config = config_to_resume(run, trust_code, changes)
    name = RECIPES[type(config)]
    check_recipe(Path(config.run_dir), STOCK + name)
    return importlib.import_module(f"rlkit_plugins.recipes.{name.replace('-', '_')}").train(config)
