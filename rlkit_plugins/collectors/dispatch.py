"""The loop that keeps workers stepping: act for those that are ready, and file what comes back."""

from collections.abc import Sequence

import numpy as np
import torch

from rlkit_plugins.collectors.acting import Actor
from rlkit_plugins.collectors.fragments import FragmentStore
from rlkit_plugins.collectors.row_chain import RowChain
from rlkit_plugins.collectors.schedule import DropLateSteps, KeepEveryStep
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import (
    CUT,
    ENV_IDS,
    EPISODE_LENGTH,
    EPISODE_RETURN,
    POLICY_VERSION,
    TRAJECTORY_IDS,
    in_next,
)
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.spaces import Arrays, check_action
from rlkit_plugins.workers.pool import Pool


class Dispatcher:
    """Tracks each worker from one reset of all of them to the next.

    A worker is at any time ready to act, or has one message under way: a step, a reset of the
    envs whose episodes have ended, or its own start after a failure.

    Attributes:
        steps: how many each worker has made.
        trajectories: the number of ids given out.
    """

    def __init__(
        self,
        pool: Pool,
        chain: RowChain,
        actor: Actor,
        schedule: KeepEveryStep | DropLateSteps,
        length: int,
        seed: int | None,
        trajectories: int,
        lockstep: bool,
    ) -> None:
        self._pool, self._chain, self._actor, self._schedule = pool, chain, actor, schedule
        count = chain.env.batch_size[0]
        self._rows = np.arange(count).reshape(pool.size, -1)
        self._envs = self._rows.shape[1]
        self._store = FragmentStore(schedule.slots, length, self._envs)
        self._seed, self._lives, self._lockstep = seed, [0] * pool.size, lockstep
        self._ids, self.trajectories = np.arange(count) + trajectories, trajectories + count
        self._returns, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._resetting: dict[int, np.ndarray] = {}
        self._sent: dict[int, tuple[Arrays, int]] = {}
        self.steps = [0] * pool.size
        self._current = {key: x.copy() for key, x in chain.reset(self._reset_all(), None).items()}
        self._carried: Arrays = {}
        self._ready = list(range(pool.size))

    def _reset_all(self) -> Arrays:
        """Wait for every first observation, since transforms size their state by a full reset."""
        first: dict[int, bytes] = {}
        for worker in range(self._pool.size):
            if not self._pool.is_busy(worker):
                self._begin_life(worker)
        while len(first) < self._pool.size:
            for worker, call, reply in self._pool.poll():
                if call == "failed":
                    first.pop(worker, None)
                    self._resetting.pop(worker, None)
                elif self._resetting.pop(worker, None) is None:
                    self._begin_life(worker)
                else:
                    first[worker] = reply
        return self._pool.wire.unpack([first[w] for w in sorted(first)], stepped=False)

    def _begin_life(self, worker: int) -> None:
        """Reset all of a worker's envs. Each life has its own seeds, or a crash could repeat."""
        seeds: Sequence[int | None] = [None] * self._envs
        if self._seed is not None:
            life = [self._lives[worker]] if self._lives[worker] else []
            every = derive_seeds(self._rows.size, self._seed, *life)
            seeds = [every[row] for row in self._rows[worker]]
        self._lives[worker] += 1
        self._reset(worker, np.arange(self._envs), seeds)

    def _reset(self, worker: int, envs: np.ndarray, seeds: Sequence[int | None]) -> None:
        self._resetting[worker] = self._rows[worker, envs]
        self._pool.send(worker, ("reset", envs.tolist(), seeds))

    def _renumber(self, rows: np.ndarray) -> None:
        self._ids[rows] = np.arange(len(rows)) + self.trajectories
        self.trajectories += len(rows)

    def collect(self) -> Arrays:
        """Return the next batch, each entry ``[fragments, time, ...]``."""
        while (closed := self._schedule.close()) is None:
            self._act()
            self._receive()
        fragments, late = closed
        # Their episodes go on, but a trajectory must not span the steps that were dropped.
        self._renumber(self._rows[late].ravel())
        batch = self._store.take([fragment.slot for fragment in fragments])
        rows = self._rows[[fragment.worker for fragment in fragments]].reshape(-1, 1)
        return batch | {ENV_IDS: rows.repeat(batch[CUT].shape[1], 1)}

    def _rows_of(self, workers: list[int]) -> np.ndarray:
        return self._rows[workers[0]] if len(workers) == 1 else self._rows[workers].ravel()

    def _act(self) -> None:
        if self._lockstep:
            if len(self._ready) < self._pool.size:
                return
            self._ready.sort()
        admitted = {w: at for w in self._ready if (at := self._schedule.admit(w)) is not None}
        if not admitted:
            return
        self._ready = [worker for worker in self._ready if worker not in admitted]
        workers, wire = list(admitted), self._pool.wire
        rows = self._rows_of(workers)
        acted = self._run_policy(rows)
        if "action" not in acted:
            raise UsageError(f'The policy must write "action". It gives {self._actor.out_keys}.')
        action = self._chain.invert(workers, acted)
        shape = (len(rows), *(wire.action_space.shape or ()))
        check_action(action, shape, discrete=wire.action_dtype is np.int64)
        action = action.astype(wire.action_dtype, copy=False)
        for place, worker in enumerate(workers):
            start = place * self._envs
            self._pool.send(worker, ("step", action[start : start + self._envs].tobytes()))
            self._sent[worker] = (acted, start)
        versions = np.full(len(rows), self._schedule.version)
        labels: Arrays = {TRAJECTORY_IDS: self._ids[rows], POLICY_VERSION: versions}
        self._store.write(list(admitted.values()), acted | labels)

    def _run_policy(self, rows: np.ndarray) -> Arrays:
        actor, seen = self._actor, {key: x.take(rows, 0) for key, x in self._current.items()}
        actor.batch_size = torch.Size([len(rows)])
        if actor.on_arrays:
            return actor.act_on_arrays(seen)  # type: ignore[return-value]
        given = seen | {key: x.take(rows, 0) for key, x in self._carried.items()}
        acted = actor({key: torch.from_numpy(value) for key, value in given.items()})
        written = {key: x.numpy(force=True) for key, x in acted.items() if key not in seen}
        # As in TorchRL, a policy finds what it wrote at the step before.
        for key, value in () if actor.plain else written.items():
            if key not in self._carried:
                self._carried[key] = np.zeros((self._rows.size, *value.shape[1:]), value.dtype)
            self._carried[key][rows] = value
        return written | seen

    def _acted(self, worker: int) -> Arrays:
        acted, start = self._sent[worker]
        return {key: value[start : start + self._envs] for key, value in acted.items()}

    def _receive(self) -> None:
        stepped: dict[int, bytes] = {}
        for worker, call, reply in self._pool.poll():
            if call == "step":
                stepped[worker] = reply
            elif call == "reset":
                self._file_reset(worker, reply)
            elif call == "start":
                self._begin_life(worker)
            else:
                self._ready = [other for other in self._ready if other != worker]
                if (position := self._schedule.fail(worker)) is not None:
                    self._store.cut(position)
        if stepped:
            self._file_steps(list(stepped), list(stepped.values()))

    def _file_reset(self, worker: int, reply: bytes) -> None:
        rows = self._resetting.pop(worker)
        first = self._chain.reset(self._pool.wire.unpack([reply], stepped=False), rows)
        for key, column in self._current.items():
            column[rows] = first[key]
        self._returns[rows] = self._lengths[rows] = 0
        self._renumber(rows)
        self._ready.append(worker)

    def _file_steps(self, workers: list[int], replies: list[bytes]) -> None:
        rows = self._rows_of(workers)
        outcome = self._pool.wire.unpack(replies, stepped=True)
        self._returns[rows] = returns = self._returns[rows] + outcome["reward"][:, 0]
        self._lengths[rows] = lengths = self._lengths[rows] + 1
        outcome = self._chain.step(workers, rows, outcome, self._acted)
        for key, column in self._current.items():
            column[rows] = outcome[key]
        stored: Arrays = {in_next(key): value for key, value in outcome.items()}
        stored[EPISODE_RETURN], stored[EPISODE_LENGTH] = returns, lengths
        stored[CUT] = np.zeros((len(rows), 1), bool)
        self._store.write([self._schedule.arrive(worker) for worker in workers], stored)
        done = outcome["done"].reshape(len(workers), -1)
        for worker, flags in zip(workers, done.tolist(), strict=True):
            self.steps[worker] += 1
            if any(flags):
                self._reset(worker, np.flatnonzero(flags), [None] * sum(flags))
            else:
                self._ready.append(worker)
