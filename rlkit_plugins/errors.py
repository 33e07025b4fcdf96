"""The errors that the command line reports with no traceback of its own."""

import signal


class UsageError(ValueError):
    """An argument or config value cannot work. The message names the cause and the way out."""


class WorkerError(RuntimeError):
    """A simulator's worker keeps failing. The message holds the worker's own traceback."""


class NotFiniteError(FloatingPointError):
    """A NaN or an infinity has arisen. The message says where."""


class StorageError(OSError):
    """A file could not be written, as on a full disk."""


class Stopped(KeyboardInterrupt):
    """A signal has stopped a run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number
