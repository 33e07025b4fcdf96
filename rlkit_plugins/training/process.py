"""Process-wide settings. Only a recipe changes them; the parts never do."""

import ctypes
import platform
import random

import numpy as np
import torch

from rlkit_plugins.cores import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_chosen_threads: dict[int, int] = {}  # The count that the last run set, and the one before it.


def threads_on_offer() -> int:
    """Return torch's thread count, as it was before an earlier run in this process set it.

    torch counts the machine's cores, of which a container may have only a few.
    """
    return min(usable_cores(), _chosen_threads.get(now := torch.get_num_threads(), now))


def set_up_process(seed: int, threads: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    offered = threads_on_offer()
    _chosen_threads.clear()
    _chosen_threads[threads] = offered
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns large blocks to the kernel, and every update of a convolutional
        # network then faults tens of megabytes back in.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
