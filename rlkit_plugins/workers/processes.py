"""Workers that are processes on this machine.

Each is a fresh interpreter, so it neither imports the main script again nor inherits torch.
"""

import contextlib
import faulthandler
import os
import pickle
import selectors
import signal
import socket
import struct
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from rlkit_plugins.errors import UsageError
from rlkit_plugins.workers.guarded import GuardedProcess, how_it_ended
from rlkit_plugins.workers.simulators import Failure, Message, Simulators

_SERVE = f"from {__name__} import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SECONDS_BETWEEN_ROLL_CALLS = 0.5


class _Worker(NamedTuple):
    process: GuardedProcess
    connection: Connection


class Processes:
    """See ``pool.Backend``. A message that stalls halfway fails after ``timeout`` seconds."""

    def __init__(self, timeout: float) -> None:
        if os.name != "posix":
            raise UsageError("Worker processes need Linux or macOS. On Windows, use WSL or Ray.")
        self._stall = struct.pack("ll", int(min(timeout, 3600)) + 1, 0)
        self._workers: dict[int, _Worker] = {}
        self._selector = selectors.DefaultSelector()
        self._called = time.monotonic()

    def start(self, worker: int) -> None:
        ours, theirs = socket.socketpair()
        for limit in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, limit, self._stall)
        for end in (ours, theirs):
            end.setblocking(True)
        with theirs:
            process = GuardedProcess(
                [sys.executable, "-Puc", _SERVE, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={
                    **_ONE_THREAD,
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                },
            )
        self._workers[worker] = _Worker(process, Connection(ours.detach()))
        self._selector.register(self._workers[worker].connection, selectors.EVENT_READ, worker)

    def send(self, worker: int, message: Message) -> None:
        # A worker that has died shows when its reply is read, or is overdue.
        with contextlib.suppress(OSError):
            self._workers[worker].connection.send_bytes(pickle.dumps(message))

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        replies = {key.data: self._read(key.data) for key, _ in self._selector.select(seconds)}
        if time.monotonic() - self._called >= _SECONDS_BETWEEN_ROLL_CALLS:
            # A fork of a worker keeps its connection open after it has died.
            self._called = time.monotonic()
            for worker, found in self._workers.items():
                if worker not in replies and (code := found.process.poll()) is not None:
                    replies[worker] = _ended(code)
        return list(replies.items())

    def _read(self, worker: int) -> Any:
        try:
            return pickle.loads(self._workers[worker].connection.recv_bytes())
        except (EOFError, OSError):
            try:
                return _ended(self._workers[worker].process.wait(0.5))
            except subprocess.TimeoutExpired:
                return Failure("Its connection broke.")

    def stop(self, worker: int) -> None:
        if (found := self._workers.pop(worker, None)) is None:
            return
        self._selector.unregister(found.connection)
        found.process.stop()
        found.connection.close()


def _ended(code: int) -> Failure:
    return Failure(f"Its process ended with {how_it_ended(code)}.")


def serve() -> None:
    """Answer messages until the main process has gone."""
    connection, simulators = Connection(int(sys.argv[1])), Simulators()
    os.set_inheritable(connection.fileno(), False)
    # Job schedulers signal every process. The main one saves the run, and then stops this one.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    faulthandler.enable()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            reply = simulators.answer(pickle.loads(connection.recv_bytes()))
            connection.send_bytes(pickle.dumps(reply))
