"""Collecting from slow, uneven simulators."""

import itertools
import multiprocessing
import time
from collections.abc import Iterable, Iterator
from functools import partial
from statistics import median
from typing import Any

import psutil
import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import Categorical
from torchrl.envs import GymWrapper, ParallelEnv

from benchmarks.rows import RAY_ADDRESS
from benchmarks.uneven import Uneven
from benchmarks.workloads import UNEVEN, Result, Workload
from rlkit_plugins.collectors import StragglerCollector
from rlkit_plugins.modules import MLP, ActorCritic

_SECONDS = 12  # Of each side, after its first batch.


def _policy() -> Any:
    torch.set_num_threads(1)
    return ActorCritic(MLP([2, 64, 64]), 64, Categorical(2), critic=False).actor


def _timed(batches: Iterable[TensorDictBase], seconds: float) -> tuple[list[Any], float, float]:
    """Return the batches after the first, the time that they took, and the first one's time."""
    began, batches, later = time.perf_counter(), iter(batches), []
    next(batches)
    start = time.perf_counter()
    while not later or time.perf_counter() - start < seconds:
        later.append(next(batches).clone())
    return later, time.perf_counter() - start, start - began


def _rate(collector: Any, seconds: float) -> Result:
    batches, took, warm_up = _timed(collector, seconds)
    collector.shutdown()
    # Preemption pads a batch, and marks the padding with this id.
    return Result(
        sum(int((x["collector", "traj_ids"] >= 0).sum()) for x in batches) / took, warm_up
    )


def _straggler(
    workers: int, backend: str, length: int, envs: int = 1, scale: float = 1.0
) -> StragglerCollector:
    return StragglerCollector(
        [partial(Uneven, index, scale) for index in range(workers * envs)],
        _policy(),
        frames_per_batch=workers * envs * length,
        fragment_length=length,
        envs_per_worker=envs,
        backend=backend,
        address=RAY_ADDRESS if backend == "ray" else None,
    )


def ours(
    work: Workload, device: str, backend: str = "process", seconds: float = _SECONDS
) -> Result:
    return _rate(_straggler(work.num_envs, backend, work.rollout_length), seconds)


def _stock_env(index: int) -> GymWrapper:
    return GymWrapper(Uneven(index), categorical_action_encoding=True)


def _stock_envs(work: Workload) -> list[Any]:
    multiprocessing.set_start_method("fork", force=True)
    return [partial(_stock_env, index) for index in range(work.num_envs)]


def parallel_env(work: Workload, device: str, seconds: float = _SECONDS) -> Result:
    env = ParallelEnv(work.num_envs, _stock_envs(work), mp_start_method="fork")
    return _rate(Collector(env, _policy(), frames_per_batch=work.batch_size), seconds)


def multi_sync(work: Workload, device: str, threshold: float, seconds: float = _SECONDS) -> Result:
    options = {"frames_per_batch": work.batch_size, "preemptive_threshold": threshold}
    return _rate(MultiSyncCollector(_stock_envs(work), _policy(), **options), seconds)


def report(seconds: float = 20) -> Iterator[str]:
    """Yield the share of the limit at several sizes, and the rate at which this process is full.

    The share is the time that the delivered steps waited, over all the time that the workers had.
    Unlike a rate, it does not depend on how many slow steps were drawn.
    """
    backends = ["process", *["ray"] * bool(RAY_ADDRESS)]
    yield "\n| backend | workers | share of the limit | start-up | memory of a worker |"
    yield "|---" * 5 + "|"
    for backend, workers in itertools.product(backends, (4, 12, 48)):
        began = time.perf_counter()
        collector = _straggler(workers, backend, UNEVEN.rollout_length)
        start_up = time.perf_counter() - began
        share, pids = _share(collector, workers, seconds)
        here = filter(psutil.pid_exists, pids)
        memory = median(psutil.Process(pid).memory_full_info().uss for pid in here) / 2**20
        collector.shutdown()
        yield f"| {backend} | {workers} | {share:.1%} | {start_up:.1f} s | {memory:.0f} MiB |"
    yield "\n| backend | envs a worker | steps/s | steps a CPU second of the main process |"
    yield "|---" * 4 + "|"
    for backend, envs in itertools.product(backends, (1, 16)):
        collector = _straggler(12, backend, UNEVEN.rollout_length, envs, scale=0)
        collector.rollout()
        used = time.process_time()
        batches, took, _ = _timed(collector, seconds / 4)
        used, size = time.process_time() - used, collector.frames_per_batch
        collector.shutdown()
        rates = len(batches) * size / took, (len(batches) + 1) * size / used
        yield f"| {backend} | {envs} | {rates[0]:,.0f} | {rates[1]:,.0f} |"


def _share(collector: StragglerCollector, workers: int, seconds: float) -> tuple[float, list[int]]:
    batches, took, _ = _timed(collector, seconds)
    # Steps that were taken in that time, and are still on their way, count too.
    last = len(batches)
    batches += [collector.rollout() for _ in range(collector.max_lag)]
    steps = torch.cat(batches)
    version = steps["collector", "policy_version"]
    waits, pids = steps["next", "observation"][(version >= 1) & (version <= last)].unbind(-1)
    return float(waits.sum()) / (workers * took), pids.unique().long().tolist()
