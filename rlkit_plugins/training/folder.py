"""The run folder: who may write to it, and its small files."""

import importlib.util
import re
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training import files
from rlkit_plugins.training.checkpoints import FORMAT_VERSION
from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.plain import store_arrays
from rlkit_plugins.training.saved_config import (
    RECIPES,
    as_yaml,
    differences,
    read_saved,
    to_config,
)

_LOCK, _ORIGIN = ".lock", "run.json"
STOCK = "rlkit "


def choose_run_dir(wanted: str | None, env_id: str, seed: int) -> Path:
    """Return ``wanted`` if it is free or holds a run, or with None a new name under ``runs/``."""
    if wanted is None:
        name = f"{env_id}_seed{seed}_{time.strftime('%Y%m%d-%H%M%S')}_{uuid.uuid4().hex[:4]}"
        return Path("runs", re.sub(r"[^\w.-]+", "_", name))
    path = Path(wanted).expanduser()
    if path.exists() and not (path / "config.yaml").exists():
        # A run that was killed in its first moments leaves these.
        ours = (_LOCK, _ORIGIN, files.DRAFT)
        if not path.is_dir() or not all(file.name.startswith(ours) for file in path.iterdir()):
            raise UsageError(
                f"run_dir={path} is not empty and holds no run, so it is left as it is. "
                "Choose another folder."
            )
    return path


def saved_config(run_dir: str | Path) -> dict[str, Any] | None:
    """Return the config of the run in the folder, if there is one."""
    return read_saved(Path(run_dir)) if Path(run_dir, "config.yaml").exists() else None


def check_same_experiment(config: RunConfig) -> None:
    """Raise if the folder holds a run that ``config`` does not continue."""
    if (saved := saved_config(config.run_dir)) is None:
        return
    kind = type(to_config(saved))
    if not isinstance(config, kind):
        found = [f"it is one of {RECIPES[kind]}"]
    else:
        found = [] if config.resumed else differences(config, saved)
    if found:
        raise UsageError(
            f"run_dir={config.run_dir} holds a run with another config, and is left as it is: "
            f"{'; '.join(found[:5])}. Choose another folder, or continue that run with "
            "rlkit resume, which can also extend it."
        )


def recipe_name(script: str | None) -> str:
    """Return ``rlkit NAME`` for an unchanged recipe, and the file's own name for any other."""
    if script is None or not Path(script).is_file():
        return "an interactive session"
    package = importlib.util.find_spec("rlkit_plugins.recipes")
    assert package is not None and package.origin is not None
    for name in RECIPES.values():
        stock = Path(package.origin).with_name(f"{name.replace('-', '_')}.py")
        if stock.read_text("utf-8") == Path(script).read_text("utf-8", "replace"):
            return STOCK + name
    return f"the script {Path(script).name}"


def check_recipe(run_dir: Path, recipe: str) -> None:
    """Raise if another recipe made the run. Without ``run.json``, any may continue it."""
    if not (run_dir / _ORIGIN).exists() or not (run_dir / "config.yaml").exists():
        return
    if (origin := files.read_json(run_dir / _ORIGIN)) is None:
        raise UsageError(f"{run_dir / _ORIGIN} is damaged. Delete it to continue with {recipe}.")
    if origin.get("format_version", 0) > FORMAT_VERSION:
        raise UsageError(f"{run_dir} is of a newer format. Upgrade rlkit-plugins.")
    if (maker := str(origin.get("recipe"))) != recipe:
        way = "rlkit resume RUN" if maker.startswith(STOCK) else "python SCRIPT resume RUN"
        raise UsageError(
            f"{run_dir} was made by {maker}, so {recipe} does not continue it. Repeat its own "
            f"command, or use: {way}"
        )


class RunFolder:
    """Inside ``with``, this process alone writes to the folder. The lock dies with the process.

    Attributes:
        id: names the run, for as long as it is continued.
    """

    def __init__(self, config: RunConfig, recipe: str) -> None:
        self.path, self._config, self._recipe = Path(config.run_dir), config, recipe
        self._lock = FileLock(self.path / _LOCK, timeout=0)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout as error:
            raise UsageError(f"Another process is training in {self.path}.") from error
        except OSError as error:
            raise UsageError(f"Cannot write to run_dir={self.path}: {error.strerror}.") from error
        try:
            # Another process may have used the folder since the config was prepared.
            check_same_experiment(self._config)
            check_recipe(self.path, self._recipe)
        except BaseException:
            self._lock.release()
            raise
        self._origin = files.read_json(self.path / _ORIGIN) or {}
        self.id = str(self._origin.get("id") or uuid.uuid4().hex)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def begin(self, resized_at: int | None) -> None:
        """Record what is about to train here, and any step at which its length changed.

        A summary and a GIF would be out of date.
        """
        for draft in self.path.glob(f"{files.DRAFT}*"):
            draft.unlink()
        origin = {"format_version": FORMAT_VERSION, "recipe": self._recipe, "id": self.id}
        if resized := [*self._origin.get("resized_at", ()), *filter(None, [resized_at])]:
            origin["resized_at"] = resized
        files.write_json(self.path / _ORIGIN, origin)
        files.write_text(self.path / "config.yaml", as_yaml(self._config))
        store_arrays(self._config, self.path)
        (self.path / "summary.json").unlink(missing_ok=True)
        if self._config.eval.gif_steps:
            (self.path / "policy.gif").unlink(missing_ok=True)

    def read_summary(self) -> dict[str, Any] | None:
        return files.read_json(self.path / "summary.json")

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        files.write_json(self.path / "summary.json", summary)
