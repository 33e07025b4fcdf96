"""``metrics.csv``."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training import files

Columns = dict[str, np.ndarray]
"""Each column by its name, with NaN for an empty cell."""


def _read_rows(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    # A last row that was cut short has too few cells, or no line end after a cell that is.
    reader = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1].replace("\0", "")))
    rows = [row for row in reader if None not in row.values() and any(row.values())]
    if reader.fieldnames and "step" not in reader.fieldnames:
        raise UsageError(f"{path} has no step column. It must be separated by commas.")
    return list(reader.fieldnames or ()), rows


def _column(path: Path, rows: list[dict[str, str]], name: str) -> np.ndarray:
    try:
        return np.array([row[name] or "nan" for row in rows], float)
    except ValueError as error:
        raise UsageError(f"{path}, column {name}: {error}.") from error


def read_metrics(path: Path) -> Columns:
    names, rows = _read_rows(path)
    return {name: _column(path, rows, name) for name in names}


class MetricsFile:
    """Appends rows after those up to ``step``. Later ones were of work that is now lost."""

    def __init__(self, path: Path, step: int) -> None:
        self.path = path
        self._columns, rows = _read_rows(path)
        if path.exists():
            steps = _column(path, rows, "step")
            self._rewrite([row for row, at in zip(rows, steps, strict=True) if at <= step])

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        with (
            files.replacing(self.path) as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self._columns, extrasaction="ignore")
            if self._columns:
                writer.writeheader()
            writer.writerows(rows)

    def append(self, row: Mapping[str, float | None]) -> None:
        """Add a row. None leaves a cell empty, and a new name adds a column."""
        if not row.keys() <= set(self._columns):
            self._columns += [name for name in row if name not in self._columns]
            self._rewrite(_read_rows(self.path)[1])
        cells = [f"{x:.7g}" if isinstance(x, float) else x for x in map(row.get, self._columns)]
        with files.writing(self.path), self.path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(cells)

    def sync(self) -> None:
        if self.path.exists():
            with files.writing(self.path):
                files.sync(self.path)
