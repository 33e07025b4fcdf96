"""Output that never ends a run, and scores with enough digits."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

_IN_ASCII = str.maketrans({"±": "+/-", "×": "x", "→": "->", "…": "..."})


class _Forgiving:
    """Stands in for a stream whose reader may have gone, or whose encoding may lack a character."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._if_still_read():
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                plain = text.translate(_IN_ASCII).encode("ascii", "backslashreplace")
                self._stream.write(plain.decode())
        return len(text)

    def flush(self) -> None:
        with self._if_still_read():
            self._stream.flush()

    @contextlib.contextmanager
    def _if_still_read(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def forgiving_output() -> Iterator[None]:
    """Inside the block, no ``print`` fails for a closed pipe or for the locale."""
    out, errors = _Forgiving(sys.stdout), _Forgiving(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            yield
        finally:
            out.flush()


def score_format(*scores: float) -> str:
    """Return the format that shows the largest of ``scores`` to three digits, or to one decimal."""
    size = max((abs(score) for score in scores if math.isfinite(score)), default=0)
    if 0 < size < 1e-4:
        return ".3g"
    return f".{max(1, 2 - math.floor(math.log10(size))) if size else 1}f"


def score_text(*scores: float, between: str = " ± ") -> str:
    """Return a score, or it and its deviation, with enough digits."""
    return between.join(format(score, score_format(*scores)) for score in scores)
