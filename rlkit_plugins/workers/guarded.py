"""A child process that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
import weakref
from collections.abc import Sequence
from typing import Any

_lifelines: weakref.WeakSet[Any] = weakref.WeakSet()


def _let_go_of_children() -> None:
    """A fork of this process must not keep its children alive after it."""
    for pipe in _lifelines:
        pipe.close()


if os.name == "posix":
    os.register_at_fork(after_in_child=_let_go_of_children)


class GuardedProcess(subprocess.Popen):
    """Takes ``Popen``'s options. The child, and all that it starts, ends however this process does.

    Windows has no process groups to kill, so there the child must end itself when its input does.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        # In a session of its own, it is out of the reach of Ctrl-C, and leads a process group.
        super().__init__(command, start_new_session=True, **options)
        self._guard = None
        if os.name == "posix":
            # The pipe closes however we end. The shell then kills the group, which a thread of the
            # child could not do while a simulator hangs with the GIL.
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", f"trap '' TERM; read _; kill -9 -{self.pid}"],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            _lifelines.add(self._guard.stdin)

    def stop(self) -> None:
        """End the child and all that it has started, whatever they are doing."""
        if self._guard is None:
            self.kill()
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._guard.kill()
            self._guard.communicate()
        self.wait()


def how_it_ended(code: int) -> str:
    """Return a process's return code in words."""
    return f"exit status {code}" if code >= 0 else f"signal {-code}"
