"""The run folder and its text files."""

import csv
import dataclasses
import itertools
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import RunConfig


def _taken(path: Path) -> UsageError:
    return UsageError(f"run_dir={path} is not empty, and is left as it is. Choose another folder.")


def choose_run_dir(wanted: str | None, env_id: str, seed: int) -> Path:
    """Return ``wanted`` if it is free, or with None a new name under ``runs/``."""
    if wanted is None:
        name = re.sub(r"[^\w.-]+", "_", f"{env_id}_seed{seed}_{time.strftime('%Y%m%d-%H%M%S')}")
        paths = (Path("runs", name + (f"_{n}" if n else "")) for n in itertools.count())
        return next(path for path in paths if not path.exists())
    path = Path(wanted).expanduser()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise _taken(path)
    return path


class RunFolder:
    """Creates the folder, and writes ``config.yaml``, ``metrics.csv`` and ``summary.json``."""

    def __init__(self, config: RunConfig) -> None:
        self.path = Path(config.run_dir)
        text = yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, allow_unicode=True)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # Exclusive creation settles a race between two runs for one folder.
            with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError as error:
            raise _taken(self.path) from error
        except OSError as error:
            raise UsageError(f"Cannot write to run_dir={self.path}: {error.strerror}.") from error
        self.metrics = self.path / "metrics.csv"
        self._columns: list[str] = []

    def append_metrics(self, row: Mapping[str, float | None]) -> None:
        """Add a row. The first one fixes the columns, and None leaves a cell empty."""
        with self.metrics.open("a", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns or list(row))
            if not self._columns:
                self._columns = list(row)
                writer.writeheader()
            writer.writerow({k: f"{v:.7g}" if isinstance(v, float) else v for k, v in row.items()})

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        text = json.dumps(summary, indent=2) + "\n"
        (self.path / "summary.json").write_text(text, encoding="utf-8")
