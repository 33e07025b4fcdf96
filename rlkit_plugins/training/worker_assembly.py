"""Builds the collectors of a run whose simulators are in workers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from torchrl.envs import TransformedEnv

from rlkit_plugins.collectors import StragglerCollector
from rlkit_plugins.envs.viewer import make_watched
from rlkit_plugins.errors import UsageError
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.env_assembly import build_users_env

_EVALUATION_STEPS, _EVALUATION_LAG = 10, 10
_MOST_PROCESSES = 4096


def fill_workers(config: OnPolicyConfig) -> None:
    """Check that the sizes fit each other, in the config's own words."""
    workers, envs = config.workers, config.env.num_envs
    if workers.backend != "ray" and (workers.address is not None or workers.ray_options):
        raise UsageError("workers.address and workers.ray_options need workers.backend=ray.")
    if workers.spare and not workers.used:
        raise UsageError(f"workers.spare={workers.spare} needs workers.backend=process or ray.")
    if not workers.used:
        return
    if config.episodes_per_batch is not None:
        raise UsageError(
            "Workers give fragments, so episodes_per_batch needs workers.backend=none."
        )
    count, odd = divmod(envs, workers.envs_per_worker)
    if odd:
        raise UsageError(
            f"env.num_envs={envs} must be a multiple of "
            f"workers.envs_per_worker={workers.envs_per_worker}."
        )
    if workers.backend == "process" and max(count, config.eval.episodes) > _MOST_PROCESSES:
        raise UsageError(
            f"env.num_envs={envs} and eval.episodes={config.eval.episodes} ask for more than "
            f"{_MOST_PROCESSES:,} processes. Lower them, or raise workers.envs_per_worker."
        )
    if workers.spare >= count:
        raise UsageError(f"workers.spare={workers.spare} must be less than the {count} workers.")
    length = workers.fragment_length = workers.fragment_length or config.rollout_length
    if config.rollout_length % length:
        raise UsageError(
            f"rollout_length={config.rollout_length} must be a multiple of "
            f"workers.fragment_length={length}."
        )
    if workers.spare and (length != config.rollout_length or workers.max_lag is not None):
        raise UsageError(
            "With workers.spare, each worker gives one fragment of rollout_length steps, and none "
            "lags. Set workers.fragment_length=null and workers.max_lag=null."
        )


def _simulator(env: TransformedEnv) -> Callable[[], gym.Env]:
    """Return what makes a copy of ``env``'s simulator. That one is no longer needed."""
    env.base_env.vector_env.close()
    return env.base_env.vector_env.env_fns[0]


def _collector(
    config: OnPolicyConfig, env: TransformedEnv, env_fns: list[Any], policy: Any, **options: Any
) -> StragglerCollector:
    """The workers run copies of ``env``'s simulator, and share its transforms."""
    workers = config.workers
    return StragglerCollector(
        env_fns,
        policy,
        transform=env.transform,
        info_keys=env.base_env.info_keys,
        backend=workers.backend,
        address=workers.address,
        timeout=workers.timeout,
        max_failures=workers.max_failures,
        **options,
    )


def training_workers(
    config: OnPolicyConfig, env: TransformedEnv, policy: Any
) -> StragglerCollector:
    env_fns = [_simulator(env)] * config.env.num_envs
    if config.env.watch:
        drawn = build_users_env(config.env, 1, render_mode="rgb_array")
        env_fns[0] = partial(make_watched, _simulator(drawn), config.env.id)
        drawn.close()
    collector = _collector(
        config,
        env,
        env_fns,
        policy,
        frames_per_batch=config.batch_size,
        fragment_length=config.workers.fragment_length,
        total_frames=config.total_steps,
        envs_per_worker=config.workers.envs_per_worker,
        max_lag=config.workers.max_lag,
        ray_options=config.workers.ray_options,
        drop_late=config.workers.spare > 0,
        num_threads=config.acting_threads,
    )
    collector.set_seed(derive_seeds(1, config.seed)[0])
    return collector


def evaluation_workers(
    config: OnPolicyConfig, count: int, env: TransformedEnv, policy: Any, **options: Any
) -> StragglerCollector:
    """Return one worker for each evaluation env, so that a crash there stops no run either."""
    return _collector(
        config,
        env,
        [_simulator(env)] * count,
        policy,
        frames_per_batch=count * _EVALUATION_STEPS,
        fragment_length=_EVALUATION_STEPS,
        max_lag=_EVALUATION_LAG,
        lockstep=True,  # Or timing would decide the rounding, and who gets which random draw.
        # The training workers are idle meanwhile, and keep the CPUs that they have reserved.
        ray_options=(asked := config.workers.ray_options) and {**asked, "num_cpus": 0},
        **options,
    )
