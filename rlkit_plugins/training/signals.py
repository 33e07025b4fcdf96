"""Stops a run on SIGINT or SIGTERM, at a moment when it can be saved."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from rlkit_plugins.errors import Stopped

_SECONDS_TO_INSIST = 1.0


class Stopper:
    """Inside ``with``, a signal raises ``Stopped`` at the next ``check``, or in ``interruptible``.

    Ctrl-C pressed again raises at once. TorchRL's ``StopOnSignal`` does that on any second signal,
    but ``timeout`` and job schedulers send theirs twice, which would lose the checkpoint.
    """

    def __init__(self) -> None:
        self._number: int | None = None
        self._at_once, self._since = False, 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                n: signal.signal(n, self._on) for n in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on(self, number: int, frame: object) -> None:
        if self._number is None:
            self._number, self._since = number, time.monotonic()
        insists = number == signal.SIGINT and time.monotonic() - self._since > _SECONDS_TO_INSIST
        if self._at_once or insists:
            self._at_once = False
            raise Stopped(number)

    def check(self) -> None:
        if self._number is not None:
            raise Stopped(self._number)

    def interruptible[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may take long, and that can be cut short with no harm."""
        try:
            self._at_once = True
            self.check()
            return function(*arguments)
        finally:
            self._at_once = False
