"""The error that the command line reports as one line, with no traceback."""


class UsageError(ValueError):
    """An argument or config value cannot work. The message names the cause and the way out."""
