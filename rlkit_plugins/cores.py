"""How much of the machine this process may use."""

import os
import sys


def usable_cores() -> int:
    """Return the number of cores, or on a cluster those that the job was given."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
