"""Workers that are actors on a Ray cluster. It only joins one, and never starts one."""

import logging
import socket
from collections import Counter
from collections.abc import Mapping
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from rlkit_plugins.errors import UsageError
from rlkit_plugins.workers.simulators import Failure, Message, Simulators

_HOW_TO_START = "Start one with `ray start --head`, and give its HOST:PORT as the address."
_joined: list[str] = []  # Ray keeps one connection for the whole process.


class RayActors:
    """See ``pool.Backend``. ``options`` are those of Ray's ``Actor.options``.

    Without any, actors reserve nothing and are spread by each node's CPU count. The ones that
    replace those of a lost node then share the remaining CPUs, instead of waiting for free ones.
    """

    def __init__(self, address: str | None, options: Mapping[str, Any] | None) -> None:
        self._ray = ray = _join(address)
        # Ray would report every step to its dashboard.
        self._class, self._options = ray.remote(enable_task_events=False)(Simulators), options
        self._actors: dict[int, Any] = {}
        self._nodes: dict[int, str] = {}
        self._calls: dict[Any, int] = {}

    def _check_connection(self) -> None:
        # After a ray.shutdown(), any call would make Ray start a cluster of its own.
        if not self._ray.is_initialized():
            raise UsageError("Ray was shut down while a collector was using it.")

    def start(self, worker: int) -> None:
        self._check_connection()
        try:
            self._actors[worker] = self._class.options(
                **(self._options or self._placed(worker))
            ).remote()
        except (TypeError, ValueError) as error:
            raise UsageError(f"ray_options={self._options}: {error}") from error

    def _placed(self, worker: int) -> dict[str, Any]:
        nodes = [node for node in self._ray.nodes() if node["Alive"]]
        cpus = {node["NodeID"]: node["Resources"].get("CPU", 1e-6) for node in nodes}
        load = Counter(self._nodes.values())
        self._nodes[worker] = node = min(cpus, key=lambda node: (load[node] + 1) / cpus[node])
        on_node = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        # Ray ignores a soft wish for an actor that reserves nothing.
        return {"num_cpus": 0, "scheduling_strategy": on_node(node, soft=False)}

    def send(self, worker: int, message: Message) -> None:
        self._check_connection()
        self._calls[self._actors[worker].answer.remote(message)] = worker

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        self._check_connection()
        ready, rest = self._ray.wait(list(self._calls), timeout=seconds)
        if ready and rest:
            ready += self._ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        return [(self._calls.pop(call), self._read(call)) for call in ready]

    def _read(self, call: Any) -> Any:
        try:
            return self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            return Failure(str(error))

    def stop(self, worker: int) -> None:
        self._calls = {call: owner for call, owner in self._calls.items() if owner != worker}
        self._nodes.pop(worker, None)
        if (actor := self._actors.pop(worker, None)) is not None and self._ray.is_initialized():
            self._ray.kill(actor)


def _join(address: str | None) -> ModuleType:
    try:
        import ray
    except ModuleNotFoundError as error:
        raise UsageError("The Ray backend needs Ray: pip install ray") from error
    if ray.is_initialized():
        if address not in (None, "auto", *_joined[-1:], ray.get_runtime_context().gcs_address):
            raise UsageError(f"This process has joined a Ray cluster other than {address}.")
        return ray
    if address in (None, "", "local"):
        raise UsageError(f"The Ray backend needs the address of a cluster. {_HOW_TO_START}")
    try:
        if address != "auto":
            # Ray itself would try again for many minutes.
            url = urlsplit(f"//{str(address).removeprefix('ray://')}")
            socket.create_connection((url.hostname, url.port or 0), timeout=10).close()
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"No Ray cluster answers at {address}: {error}. {_HOW_TO_START}"
        ) from error
    _joined.append(str(address))
    return ray
