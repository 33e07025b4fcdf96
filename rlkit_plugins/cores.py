"""How much of the machine this process may use, in a container or a Slurm job too."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Return the number of cores, or the fewer that the job was given."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = [cores, *_whole([os.environ.get("SLURM_CPUS_PER_TASK", "")])]
    for folder in _cgroups("cpu"):
        texts = _read(folder, "cpu.max") or _read(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(share := _whole(texts)) == 2:
            limits.append(math.ceil(share[0] / share[1]))
    return min(limits)


def usable_memory() -> int:
    """Return the machine's bytes of memory, or the fewer that the job was given."""
    import psutil

    limits = [psutil.virtual_memory().total]
    limits += [2**20 * x for x in _whole([os.environ.get("SLURM_MEM_PER_NODE", "")])]
    for folder in _cgroups("memory"):
        limits += _whole(_read(folder, "memory.max", "memory.limit_in_bytes"))
    return min(limits)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of our control group and of all that hold it, in either layout."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(name.lstrip("/"))
            yield from (_CGROUPS / controllers / level for level in (own, *own.parents))


def _read(folder: Path, *names: str) -> list[str]:
    paths = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [word for path in paths for word in path.read_text().split()]


def _whole(words: list[str]) -> list[int]:
    """Keep the positive numbers. No limit is spelled max, -1 or 0."""
    return [int(word) for word in words if word.isdigit() and int(word)]
