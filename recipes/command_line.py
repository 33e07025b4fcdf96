"""What all commands share: reading values as people type them, and ending with a clear message."""

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from rlkit_plugins.errors import NotFiniteError, StorageError, UsageError, WorkerError

CONF = Path(__file__).parent / "conf"


def presets_of(recipe: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONF / recipe / "preset").glob("*.yaml"))}


def whole_number(text: str) -> str:
    """Return ``1e6`` as ``1000000``, and any other text as it is."""
    if re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d{1,2}", text) and float(text).is_integer():
        return str(int(Decimal(text)))
    return text


def parse_arguments(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Split folders from ``key=value`` options. A folder that exists may have ``=`` in its name."""
    folders, options = [], {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if Path(argument).is_dir() or not (equals or argument.startswith("-")):
            folders.append(argument)
        elif not equals or key.startswith("-"):
            raise UsageError(f"Options are written key=value, so {argument} is not one.")
        elif key == "out" or (key == "gif" and text.lower() not in ("true", "false", "null")):
            options[key] = text
        else:
            try:
                options[key] = yaml.safe_load(whole_number(text))
            except yaml.YAMLError as error:
                raise UsageError(f"Cannot read {argument}: {error}") from error
    return folders, options


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Exit on our own errors and on signals. Any other exception keeps its traceback."""
    try:
        yield
    except (UsageError, NotFiniteError, StorageError, WorkerError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt as stop:
        number = getattr(stop, "number", signal.SIGINT)
        lines = [f"Stopped by {signal.Signals(number).name}.", *getattr(stop, "__notes__", ())]
        print(*lines, sep="\n", file=sys.stderr)
        sys.exit(128 + int(number))
