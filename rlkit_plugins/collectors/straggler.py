"""A collector for simulators that are slow, uneven or unreliable."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDictBase
from torchrl.envs import ExplorationType, Transform

from rlkit_plugins.collectors.acting import Actor
from rlkit_plugins.collectors.base import Policy, PolicyCollector, drop_private_keys
from rlkit_plugins.collectors.dispatch import Dispatcher
from rlkit_plugins.collectors.row_chain import RemoteEnv, RowChain
from rlkit_plugins.collectors.schedule import DropLateSteps, KeepEveryStep
from rlkit_plugins.keys import END_FLAGS, POLICY_VERSION, as_path
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.space_specs import observation_specs, to_spec
from rlkit_plugins.tensor_level import upload
from rlkit_plugins.torchrl_private import as_tensordict
from rlkit_plugins.workers.cluster import RayActors
from rlkit_plugins.workers.pool import Backend, Pool
from rlkit_plugins.workers.processes import Processes

_NOISE_STEPS = 32  # Drawn at a time, for each number of ready envs.


class StragglerCollector(PolicyCollector):
    """Yields dense ``[fragments, time]`` batches from simulators that step independently.

    Each row is ``fragment_length`` consecutive steps of one simulator, and a quick simulator gives
    more rows than a slow one. The policy runs in this process, on whichever are ready. A worker
    that raises, dies, hangs or returns NaN is replaced, and its episodes end as truncations.

    Under ``"collector"``, each step has its ``env_ids``, ``traj_ids`` and ``policy_version``; the
    ``episode_return`` and ``episode_length`` so far, of the env's own rewards; and ``cut``, which
    is true where a failure ended the episode.

    Args:
        env_fns: each returns one gymnasium env. They are sent to the workers with cloudpickle.
        policy: a feed-forward TensorDict module or function. With None, actions are random.
        frames_per_batch: a multiple of ``fragment_length * envs_per_worker``.
        backend: ``"process"``, or ``"ray"`` for the cluster at ``address``.
        envs_per_worker: envs that step in turn in one worker, and fail together.
        transform: applied as in a ``TransformedEnv``, with episode state for each simulator.
        max_lag: the most batches by which a step may be older than the one that delivers it. At
            that age the collector waits for its fragment. By default it is 2, or more if a batch
            has fewer rows than there are envs.
        drop_late: instead, take one fragment from each of the first workers to finish, and throw
            away the steps of the others. No step lags.
        lockstep: act only when all simulators are ready, so that a seed repeats the steps of a
            policy whose transforms are frozen. Every step then waits for the slowest.
        timeout: seconds for one step or reset of one simulator.
        max_failures: this many in a row, in one worker, raise a ``WorkerError``.
        info_keys: numbers to copy from each step's ``info``, as in ``GymVectorEnv``.
        address: the Ray cluster's ``HOST:PORT`` or ``"auto"``, unless ``ray.init`` was called.
        ray_options: for each actor, such as ``{"num_cpus": 1}``. Ray then places them.

    The other arguments are those of ``RolloutCollector``.

    Attributes:
        env: has the specs, after ``transform``. It cannot be stepped.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], gym.Env]],
        policy: Policy | None = None,
        *,
        frames_per_batch: int,
        fragment_length: int,
        backend: str = "process",
        total_frames: int = -1,
        envs_per_worker: int = 1,
        transform: Transform | None = None,
        max_lag: int | None = None,
        drop_late: bool = False,
        lockstep: bool = False,
        timeout: float = 300.0,
        max_failures: int = 5,
        info_keys: Sequence[str] = (),
        address: str | None = None,
        ray_options: Mapping[str, Any] | None = None,
        exploration_type: ExplorationType = ExplorationType.RANDOM,
        storing_device: torch.device | str | None = None,
        postproc: Callable[[TensorDictBase], TensorDictBase] | None = None,
        num_threads: int | None = None,
    ) -> None:
        policy = self._act_at_random if policy is None else policy
        super().__init__(policy, total_frames, exploration_type, postproc, num_threads)
        if not (isinstance(env_fns, Sequence) and env_fns and all(map(callable, env_fns))):
            raise self._error("env_fns must be a list of functions that each make one env.")
        counts = {"frames_per_batch": frames_per_batch, "fragment_length": fragment_length}
        counts |= {"envs_per_worker": envs_per_worker, "max_failures": max_failures}
        counts |= {"max_lag": max_lag} if max_lag else {}
        for name, count in counts.items():
            if count < 1 or count % 1:
                raise self._error(f"{name}={count} must be a positive whole number.")
        if not timeout > 0:
            raise self._error(f"timeout={timeout} must be positive.")
        self.frames_per_batch = self.requested_frames_per_batch = int(frames_per_batch)
        self.fragment_length, self.transform = int(fragment_length), transform
        envs = int(envs_per_worker)
        self._new_schedule = self._plan(len(env_fns), envs, max_lag, drop_late)
        groups = [env_fns[start : start + envs] for start in range(0, len(env_fns), envs)]
        running_on = self._backend(backend, timeout, address, ray_options)
        info_keys = [info_keys] if isinstance(info_keys, str) else list(info_keys)
        self._pool = Pool(running_on, groups, info_keys, timeout, max_failures)
        try:
            self._connect(envs, storing_device)
        except BaseException:
            self.shutdown()
            raise
        self._seed: int | None = None
        self._lockstep = lockstep
        self._dispatcher: Dispatcher | None = None
        self._latest: dict[str, float] = {}
        self._failures, self._interrupted = 0, False

    def _plan(
        self, envs: int, envs_per_worker: int, max_lag: int | None, drop_late: bool
    ) -> Callable[[int], KeepEveryStep | DropLateSteps]:
        workers, odd_envs = divmod(envs, envs_per_worker)
        size, odd_steps = divmod(self.frames_per_batch, self.fragment_length * envs_per_worker)
        if odd_envs:
            raise self._error(f"{envs} envs do not divide by envs_per_worker={envs_per_worker}.")
        if odd_steps:
            raise self._error(
                f"frames_per_batch={self.frames_per_batch} must be a multiple of fragment_length="
                f"{self.fragment_length} times envs_per_worker={envs_per_worker}."
            )
        if drop_late:
            if size > workers or max_lag is not None:
                raise self._error(
                    f"drop_late takes no max_lag, and at most one fragment from each of the {envs} "
                    f"envs. A batch has {size * envs_per_worker}."
                )
            self.max_lag = 0
            return partial(DropLateSteps, size, self.fragment_length, workers)
        least = math.ceil(workers / size)
        self.max_lag = least + 1 if max_lag is None else int(max_lag)
        if self.max_lag < least:
            raise self._error(
                f"max_lag={max_lag} must be at least {least} with {envs} envs and "
                f"{size * envs_per_worker} fragments in a batch. For no lag, use drop_late."
            )
        return partial(KeepEveryStep, size, self.fragment_length, self.max_lag)

    def _backend(
        self, name: str, timeout: float, address: str | None, options: Mapping[str, Any] | None
    ) -> Backend:
        if name == "ray":
            return RayActors(address, options)
        if name != "process":
            raise self._error(f'backend={name!r} must be "process" or "ray".')
        if address is not None or options:
            raise self._error('address and ray_options need backend="ray".')
        return Processes(timeout)

    def _connect(self, envs: int, storing_device: torch.device | str | None) -> None:
        """Fit the transforms and the policy to the spaces that the workers have reported."""
        wire = self._pool.wire
        base = partial(
            RemoteEnv,
            observations=observation_specs(wire.observations, wire.info_keys),
            action=to_spec(wire.action_space),
        )
        self._chain = RowChain(self.transform, base, self._pool.size, envs)
        self.env = self._chain.env
        self._actor = actor = Actor(
            self.policy, self.env, self.exploration_type, _NOISE_STEPS, cuda_graph=False
        )
        if any(as_path(key)[0] == "next" for key in actor.out_keys):
            raise self._error("it takes a feed-forward policy, and this one is recurrent.")
        if missing := [key for key in actor.in_keys if key not in self.env.observation_keys]:
            raise self._error(
                f"the policy reads {missing[0]!r}, but the envs give {self.env.observation_keys}."
            )
        self._device = actor.device if storing_device is None else torch.device(storing_device)

    def _act_at_random(self, data: TensorDictBase) -> TensorDictBase:
        return data.update(self.env.full_action_spec_unbatched.rand(data.batch_size))

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """An interruption may lose a reply, or half of one, so every worker then starts anew."""
        for worker in range(self._pool.size) if self._interrupted else ():
            self._pool.restart(worker)
        try:
            self._interrupted = True
            yield
            self._interrupted = False
        finally:
            self._must_reset |= self._interrupted

    @property
    def last_failure(self) -> str:
        """The traceback or cause for which a worker was last replaced."""
        return self._pool.last_failure

    def reset(self) -> None:
        """Start a new episode in every env. Steps that no batch has delivered yet are lost."""
        self._schedule = self._new_schedule(self._iter + 1)
        given = 0 if self._dispatcher is None else self._dispatcher.trajectories
        with self._talking(), torch.no_grad():
            self._dispatcher = Dispatcher(
                self._pool,
                self._chain,
                self._actor,
                self._schedule,
                self.fragment_length,
                self._seed,
                given,
                self._lockstep,
            )
        self._seed = None if self._seed is None else derive_seeds(1, self._seed, 0, 0)[0]
        self._must_reset = False

    def rollout(self) -> TensorDictBase:
        """Collect one batch."""
        if not self._pool.close.alive:
            raise self._error("it has been shut down.")
        if self._must_reset:
            self.reset()
        assert self._dispatcher is not None
        steps, dropped = list(self._dispatcher.steps), self._schedule.dropped
        started = time.perf_counter()
        with self._talking(), self._acting():
            self._actor.begin()
            arrays = self._dispatcher.collect()
            seconds = time.perf_counter() - started
            columns = {key: upload(torch.from_numpy(x), self._device) for key, x in arrays.items()}
            columns |= {key: torch.zeros_like(columns["next", "done"]) for key in END_FLAGS}
            shape = arrays[POLICY_VERSION].shape
            batch = self._actor.finish(as_tensordict(columns, shape, self._device))
        self._chain.check_copies()
        drop_private_keys(batch)
        self._frames, self._iter = self._frames + batch.numel(), self._iter + 1
        envs = self.env.batch_size[0] // self._pool.size
        lag = self._iter - arrays[POLICY_VERSION]
        self._latest = {
            "lag": float(lag.mean()),
            "lag_max": int(lag.max()),
            "dropped_steps": (self._schedule.dropped - dropped) * envs,
            "worker_failures": self._pool.failures - self._failures,
            **{
                f"worker_rate/{worker}": (after - steps[worker]) * envs / seconds
                for worker, after in enumerate(self._dispatcher.steps)
            },
        }
        self._failures = self._pool.failures
        return batch.refine_names(..., "time")

    def batch_stats(self) -> dict[str, float]:
        """Describe the latest batch: its lag, what was lost, and each worker's steps a second."""
        return dict(self._latest)

    def stats(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**super().stats(*args, **kwargs), **self._latest}

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Give each env a stream of its own. The next batch starts new episodes."""
        self._seed, self._must_reset = seed, True
        return derive_seeds(1, seed)[0]

    def _saved_parts(self) -> dict[str, Any]:
        return {"transform_state_dict": self._chain.shared, **super()._saved_parts()}

    def shutdown(
        self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True
    ) -> None:
        """Close the simulators, and stop the workers."""
        self._pool.close()
