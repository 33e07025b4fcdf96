"""Calls OpenSim in an interpreter of its own, since it has no build for this package's Python."""

import contextlib
import json
import os
import shutil
import subprocess
import weakref
from pathlib import Path
from typing import Any

from rlkit_plugins.errors import UsageError
from rlkit_plugins.workers.guarded import GuardedProcess, how_it_ended

VARIABLE = "RLKIT_OPENSIM_PYTHON"
SET_UP = (
    "python3.11 -m venv ~/.opensim && ~/.opensim/bin/pip install opensim osim-rl==2.1.5 && "
    f"export {VARIABLE}=~/.opensim/bin/python"
)
# These keep our own PYTHONPATH, and the folder of the script, from hiding its packages.
_OWN_PACKAGES = ("-E", "-P")
_LIST_PACKAGES = (
    "from importlib.util import find_spec; print(*map(bool, map(find_spec, ['opensim', 'osim'])))"
)
_SECONDS_TO_ANSWER = 30


def _unusable(cause: str) -> UsageError:
    return UsageError(
        f"{cause}\nThe prosthetics task runs OpenSim in a Python of its own, from 3.11 to 3.13, "
        f"with osim-rl 2.1.5, the last release that has the task. This sets one up:\n  {SET_UP}"
    )


def find_interpreter() -> str:
    """Return the interpreter that the variable names, having checked that it has the packages."""
    if not (name := os.environ.get(VARIABLE)):
        raise _unusable(f"{VARIABLE} is not set.")
    if (path := shutil.which(os.path.expanduser(name))) is None:
        raise _unusable(f"{VARIABLE}={name} is not a program.")
    try:
        answer = subprocess.run(
            [path, *_OWN_PACKAGES, "-c", _LIST_PACKAGES],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_TO_ANSWER,
        ).stdout.split()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _unusable(f"{VARIABLE}={name} cannot be run: {error}") from error
    if len(answer) != 2 or not {*answer} <= {b"True", b"False"}:
        raise _unusable(f"{VARIABLE}={name} does not answer as Python 3.11 or later does.")
    if lacking := [x for x, y in zip(("opensim", "osim-rl"), answer, strict=True) if y != b"True"]:
        raise _unusable(f"{VARIABLE}={name} does not have {' or '.join(lacking)} installed.")
    return os.path.abspath(path)


class Bridge:
    """One process of ``opensim_server.py``. Any failure ends it.

    Attributes:
        close: ends the process. It is also called when the bridge is freed, and at exit.
    """

    def __init__(self, interpreter: str) -> None:
        script = Path(__file__).with_name("opensim_server.py")
        self._interpreter = interpreter
        self._process: Any = GuardedProcess(
            [interpreter, *_OWN_PACKAGES, str(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.close = weakref.finalize(self, _stop, self._process, os.getpid())

    @property
    def is_open(self) -> bool:
        return self.close.alive

    def call(self, method: str, *arguments: Any) -> Any:
        """Return what that method of the server's ``Task`` returns."""
        try:
            return self._exchange(json.dumps([method, *arguments]))
        except BaseException:
            # After an interruption, the next call would read the reply to this one.
            self.close()
            raise

    def _exchange(self, request: str) -> Any:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{request}\n".encode())
            self._process.stdin.flush()
        if not (line := self._process.stdout.readline()).endswith(b"\n"):
            ending = how_it_ended(self._process.wait())
            raise RuntimeError(f"OpenSim's process ended with {ending}.")
        reply = json.loads(line)
        if "unusable" in reply:
            cause = f"{VARIABLE}={self._interpreter} cannot load the task: {reply['unusable']}"
            raise _unusable(cause)
        if "error" in reply:
            raise RuntimeError(f"OpenSim failed in its own process:\n{reply['error']}")
        return reply["result"]


def _stop(process: Any, owner: int) -> None:
    if os.getpid() == owner:
        process.stop()
        process.stdout.close()
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
