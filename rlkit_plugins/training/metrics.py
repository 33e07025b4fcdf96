"""``metrics.csv``, which people and spreadsheets may edit, even during a run. No row is lost."""

import csv
import math
import re
import uuid
from array import array
from collections import deque
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training import files

Columns = dict[str, np.ndarray]
"""Each column by its name, in the order of the steps, with NaN for a cell that is not a number."""

ABANDONED = "metrics_abandoned.csv"
_MOST_LINES_ABOVE_THE_HEADER, _ROWS_REMEMBERED = 50, 20_000
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?")
_ROW_IN_A_CELL = re.compile(r"[\r\n]\d+[,;\t|]\d")
_GROUPED_STEP = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")


class _Table(NamedTuple):
    above: list[list[str]]  # A title, say.
    header: list[str]
    rows: Iterator[list[str]]  # With decimal points.

    def places(self) -> dict[str, int]:
        """Return the place of the first column of each name."""
        places: dict[str, int] = {}
        for place, cell in enumerate(self.header):
            places.setdefault(_name(cell), place)
        return places


def _name(cell: str) -> str:
    figure, slash, group = cell.strip().partition("/")
    return figure.lower().replace(" ", "_") + slash + group


def _open(path: Path, mode: str) -> IO[str]:
    encoding = "utf-8-sig" if mode == "r" else "utf-8"
    return path.open(mode, newline="", encoding=encoding, errors="surrogateescape")


@contextmanager
def _table(path: Path) -> Iterator[_Table]:
    """A file that is missing or blank has no header."""
    if not path.exists():
        yield _Table([], [], iter(()))
        return
    with _open(path, "r") as file:
        try:
            # A crash of the machine can leave zeros where the last rows were.
            yield _find_header(path, (line.replace("\0", "") for line in file))
        except csv.Error as error:
            raise UsageError(f"{path} cannot be read as CSV: {error}.") from error


def _find_header(path: Path, lines: Iterator[str]) -> _Table:
    above: list[str] = []
    for line in lines:
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if "step" in map(_name, header):
                title = csv.reader([x for x in above if x[:4] != "sep="], delimiter=delimiter)
                rows = _rows(lines, delimiter, len(above) + 1)
                return _Table([*title], header, rows if delimiter == "," else map(_pointed, rows))
        above.append(line)
        if len(above) > _MOST_LINES_ABOVE_THE_HEADER:
            break
    if "".join(above).strip():
        raise UsageError(
            f"{path} has no column named step. Give it back its header, and save it as CSV UTF-8."
        )
    return _Table([], [], iter(()))


def _rows(lines: Iterator[str], delimiter: str, before: int) -> Iterator[list[str]]:
    """A note may have several lines, but a stray quotation mark must not make one of rows."""
    reader, read = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for row in reader:
        if reader.line_num > read + 1 and any(map(_ROW_IN_A_CELL.search, row)):
            raise csv.Error(f"a quotation mark in line {before + read + 1} is not closed")
        read = reader.line_num
        yield row


def _pointed(row: list[str]) -> list[str]:
    return [
        x.replace(".", "").replace(",", ".") if _DECIMAL_COMMA.fullmatch(x.strip()) else x
        for x in row
    ]


def _number(cell: str) -> float:
    try:
        return float(cell or "nan")
    except ValueError:
        text = cell.strip().replace("−", "-")
    if text.endswith("%"):
        return _number(text[:-1]) / 100
    if _GROUPED.fullmatch(text):
        return float(re.sub(r"[,'\s]", "", text))
    return math.nan if (pointed := _pointed([text])[0]) == cell else _number(pointed)


def _step(cell: str) -> float:
    """Steps are whole, so 1.024 is a thousand and twenty-four."""
    number = _number(cell)
    grouped = not number.is_integer() and _GROUPED_STEP.fullmatch(cell.strip())
    return float(cell.replace(".", "")) if grouped else number


def _cell(row: list[str], place: int) -> str:
    return row[place] if place < len(row) else ""


def read_metrics(path: Path, figures: Container[str], *, strict: bool = True) -> Columns:
    """Return the steps, and the columns ``FIGURE`` and ``FIGURE/GROUP`` of each of ``figures``.

    Without ``strict``, a file that cannot be read has no columns.
    """
    try:
        with _table(path) as table:
            places = table.places()
            if not places:
                return {}
            wanted = {k: at for k, at in places.items() if k.partition("/")[0] in figures}
            steps, columns = array("d"), [(at, array("d")) for at in wanted.values()]
            for row in table.rows:
                if math.isfinite(step := _step(_cell(row, places["step"]))):
                    steps.append(step)
                    for place, column in columns:
                        column.append(_number(_cell(row, place)))
    except UsageError:
        if strict:
            raise
        return {}
    order = np.argsort(steps, kind="stable")
    named = {"step": steps} | {name: x for name, (_, x) in zip(wanted, columns, strict=True)}
    arrays = {name: np.frombuffer(values) for name, values in named.items()}
    for values in arrays.values():
        values[:] = values[order]  # In place, as a long run's columns are large.
    return arrays


class MetricsFile:
    """Making one checks that the file can be read, and changes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _table(path) as table:
            deque(table.rows, maxlen=0)
        self._places: dict[str, int] = {}
        self._width, self._as_left = 0, self._stamp()
        self._written: deque[Mapping[str, float | None]] = deque(maxlen=_ROWS_REMEMBERED)

    def _stamp(self) -> tuple[int, int] | None:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_size, found.st_mtime_ns)

    def continue_from(self, step: int) -> None:
        """Move the rows after ``step``, whose work a crash has lost, into a file of their own."""
        if self.path.exists():
            self._rewrite([], step)

    def _rewrite(self, names: list[str], last_step: float = math.inf) -> float:
        """Write the file again with commas and a column for each name. Return its latest step."""
        with _table(self.path) as table:
            width = max([len(table.header), *map(len, table.rows)])
        newest = (self._written and self._written[-1]["step"]) or 0
        highest, abandoned = -math.inf, []
        with (
            files.replacing(self.path) as draft,
            _open(draft, "w") as file,
            _table(self.path) as table,
        ):
            header = table.header + [""] * (width - len(table.header))
            header += [name for name in names if name not in table.places()]
            places, writer = table._replace(header=header).places(), csv.writer(file)
            writer.writerows([*table.above, header] if header else [])
            for row in table.rows:
                # A step that a spreadsheet has rounded may only seem to be later. One with
                # nothing after it was cut short.
                cell = _cell(row, places["step"])
                if cell.isdecimal() and (int(cell) > last_step or len(row) == 1):
                    abandoned.append(row)
                else:
                    highest = max(highest, x) if (x := _step(cell)) <= newest else highest
                    writer.writerow(row + [""] * (len(header) - len(row)) if any(row) else row)
            if abandoned:
                with _open(self.path.with_name(ABANDONED), "a") as other:
                    csv.writer(other).writerows([header, *abandoned])
        self._places, self._width, self._as_left = places, len(header), self._stamp()
        return highest

    def append(self, row: Mapping[str, float | None]) -> None:
        """Add a row that has a ``step``. None leaves a cell empty, and a new name adds a column."""
        self._written.append(row)
        rows = [row]
        if self._stamp() != self._as_left:
            rows = self._take_back()
        elif not row.keys() <= self._places.keys():
            self._rewrite(list(row))
        with files.writing(self.path), _open(self.path, "a") as file:
            csv.writer(file).writerows(map(self._cells, rows))
        self._as_left = self._stamp()

    def _take_back(self) -> list[Mapping[str, float | None]]:
        """Someone else has saved the file. Return the rows that came after their copy of it."""
        names = list(dict.fromkeys(name for row in self._written for name in row))
        try:
            highest = self._rewrite(names)
        except UsageError:
            self.path.rename(self.path.with_name(f"metrics_unreadable_{uuid.uuid4().hex[:4]}.csv"))
            highest = self._rewrite(names)
        *earlier, newest = self._written
        return [*(row for row in earlier if (row["step"] or 0) > highest), newest]

    def _cells(self, row: Mapping[str, float | None]) -> list[object]:
        cells: list[object] = [None] * self._width
        for name, x in row.items():
            cells[self._places[name]] = f"{x:.7g}" if isinstance(x, float) else x
        return cells

    def sync(self) -> None:
        if self.path.exists():
            with files.writing(self.path):
                files.sync(self.path)
