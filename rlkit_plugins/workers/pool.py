"""Keeps a set of workers running, on any backend."""

import logging
import math
import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import cloudpickle
import gymnasium as gym

from rlkit_plugins.errors import UsageError, WorkerError
from rlkit_plugins.workers.simulators import Failure, Message, Wire, check_alike

_LEAST_START_SECONDS, _CLOSING_SECONDS, _POLL_SECONDS = 300.0, 2.0, 0.1
_STEPS_TO_RECOVER = 100
_logger = logging.getLogger("rlkit_plugins")


class Backend(Protocol):
    """Runs one ``Simulators`` for each worker number. A worker has one message at a time."""

    def start(self, worker: int) -> None: ...

    def send(self, worker: int, message: Message) -> None: ...

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        """Wait up to ``seconds`` for one reply or ``Failure``, and return all that are there."""

    def stop(self, worker: int) -> None:
        """End the worker, whatever it is doing. No reply of its is returned afterwards."""


class Pool:
    """Starts a worker for each group of ``env_fns``, and replaces one that fails.

    A worker has recovered once it has made 100 steps, or has finished an episode and stepped in
    the next. ``max_failures`` failures with no recovery between them raise a ``WorkerError``.

    Attributes:
        wire: the envs' spaces and encoding.
        failures: the number so far, over all workers.
        last_failure: the cause of the latest one that a worker was replaced for.
    """

    wire: Wire

    def __init__(
        self,
        backend: Backend,
        env_fns: Sequence[Sequence[Callable[[], gym.Env]]],
        info_keys: Sequence[str],
        timeout: float,
        max_failures: int,
    ) -> None:
        self._backend, self._max_failures = backend, max_failures
        self._limit = timeout * len(env_fns[0])
        path = [os.path.abspath(folder) for folder in sys.path]
        try:
            self._starts = [("start", cloudpickle.dumps(x), info_keys, path) for x in env_fns]
        except Exception as error:
            raise UsageError(f"env_fns cannot be sent to a worker: {error}") from error
        self.size, self.failures, self.last_failure = len(env_fns), 0, ""
        self._pending: dict[int, tuple[str, float]] = {}
        self._strikes, self._steps, self._resets = ([0] * self.size for _ in range(3))
        self._clock, self._polled, self._checked = 0.0, time.monotonic(), 0.0
        self.close = weakref.finalize(self, _close, backend, self.size, self._pending, os.getpid())
        try:
            for worker in range(self.size):
                backend.start(worker)
            for worker, message in enumerate(self._starts):
                self.send(worker, message)
            while self._pending:
                self.poll()
        except BaseException:
            self.close()
            raise

    def is_busy(self, worker: int) -> bool:
        return worker in self._pending

    def send(self, worker: int, message: Message) -> None:
        limit = max(self._limit, _LEAST_START_SECONDS) if message[0] == "start" else self._limit
        self._tick()
        self._pending[worker] = (message[0], self._clock + limit)
        self._backend.send(worker, message)

    def _tick(self) -> None:
        # A long gap is the learner's turn or a suspended job, and no worker is to blame for it.
        now = time.monotonic()
        self._clock += min(now - self._polled, 2 * _POLL_SECONDS)
        self._polled = now

    def poll(self) -> list[tuple[int, str, Any]]:
        """Wait briefly, and return the worker, call and reply of each answer.

        A failure is the call ``"failed"``. The replacement later answers ``"start"``.
        """
        self._tick()
        events = [self._settle(*answer) for answer in self._backend.receive(_POLL_SECONDS)]
        if self._clock - self._checked >= _POLL_SECONDS / 2:
            self._checked = self._clock
            for worker, (call, deadline) in list(self._pending.items()):
                if deadline < self._clock:
                    overdue = Failure(f"Its {call} did not finish within the time limit.")
                    events.append(self._settle(worker, overdue))
        return events

    def _settle(self, worker: int, reply: Any) -> tuple[int, str, Any]:
        call, _ = self._pending.pop(worker, ("", math.inf))
        if isinstance(reply, Failure):
            self._replace(worker, reply)
            return worker, "failed", None
        if call == "step":
            self._steps[worker] += 1
            if self._steps[worker] >= _STEPS_TO_RECOVER or self._resets[worker] > 1:
                self._strikes[worker] = 0
        elif call == "reset":
            self._resets[worker] += 1
        else:
            check_alike(vars(self).setdefault("wire", reply), [reply])
        return worker, call, reply

    def _replace(self, worker: int, failure: Failure) -> None:
        if failure.misuse:
            raise UsageError(failure.cause)
        self.failures += 1
        self._strikes[worker] += 1
        self._steps[worker] = self._resets[worker] = 0
        if (strikes := self._strikes[worker]) >= self._max_failures:
            raise WorkerError(
                f"Worker {worker} has failed {strikes} times in a row, which is max_failures. "
                f"The last time:\n{failure.cause}"
            )
        # A traceback is shown whole unless it repeats the one before.
        *place, message = failure.cause.splitlines()
        shown = message if place == self.last_failure.splitlines()[:-1] else failure.cause
        self.last_failure = failure.cause
        _logger.warning(f"Replacing worker {worker}. {shown}")
        self.restart(worker)

    def restart(self, worker: int) -> None:
        self._backend.stop(worker)
        self._backend.start(worker)
        self.send(worker, self._starts[worker])


def _close(backend: Backend, size: int, busy: dict[int, Any], owner: int) -> None:
    """Give the simulators a moment to close, and then stop every worker."""
    if os.getpid() != owner:
        return
    try:
        open_, deadline = set(range(size)), time.monotonic() + _CLOSING_SECONDS
        asked = open_ - set(busy)
        for worker in asked:
            backend.send(worker, ("close",))
        while open_ and time.monotonic() < deadline:
            for worker, reply in backend.receive(_POLL_SECONDS):
                if worker in asked or isinstance(reply, Failure):
                    open_.remove(worker)
                    backend.stop(worker)
                else:
                    asked.add(worker)
                    backend.send(worker, ("close",))
    except Exception:
        _logger.debug("A worker could not be asked to close.", exc_info=True)
    finally:
        for worker in range(size):
            backend.stop(worker)
