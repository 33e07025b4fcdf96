"""The errors that the command line reports with no traceback of its own."""


class UsageError(ValueError):
    """An argument or config value cannot work. The message names the cause and the way out."""


class WorkerError(RuntimeError):
    """A simulator's worker keeps failing. The message holds the worker's own traceback."""
