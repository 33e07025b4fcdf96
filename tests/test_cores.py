import os
import sys
import sysconfig

import pytest

from rlkit_plugins import capture, cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's control groups")


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Pretend to be in a control group with the given files, on a machine with 64 cores."""

    def enter(membership, files):
        for name, text in {"own": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_NODE"):
        monkeypatch.delenv(name, raising=False)
    return enter


def test_the_limits_of_an_outer_group_count(job):
    outer = {"job/cpu.max": "150000 100000", "job/memory.max": 2**30}
    job("0::/job/step", outer | {"job/step/cpu.max": "max 100000", "job/step/memory.max": "max"})
    assert (cores.usable_cores(), cores.usable_memory()) == (2, 2**30)


def test_the_older_layout_counts(job):
    quota = {"cpu,cpuacct/cpu.cfs_quota_us": 300_000, "cpu,cpuacct/cpu.cfs_period_us": 100_000}
    job("4:memory:/a\n3:cpu,cpuacct:/a", quota | {"memory/a/memory.limit_in_bytes": 2**29})
    assert (cores.usable_cores(), cores.usable_memory()) == (3, 2**29)


def test_slurms_limits_count_without_a_group(job, monkeypatch):
    job("0::/", {})
    assert cores.usable_cores() == 64
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "512")
    assert (cores.usable_cores(), cores.usable_memory()) == (2, 2**29)


def test_a_compiler_without_pythons_headers_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    assert not capture.has_compiler()


def test_a_compiler_that_fails_is_none(monkeypatch):
    monkeypatch.setenv("CXX", "false")
    assert not capture.has_compiler()
