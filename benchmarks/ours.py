"""Our side, through the real recipe and the public classes."""

import tempfile
import time
from unittest import mock

import torch
from tensordict import TensorDictBase

from benchmarks.workloads import Result, Workload, from_laps
from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.compact import final_observations
from rlkit_plugins.recipes import a2c, ppo
from rlkit_plugins.training import A2CConfig, PPOConfig, build_env, build_model, prepare
from rlkit_plugins.training.judging import Judge
from rlkit_plugins.training.scores import Evaluation


def _config(work: Workload, device: str, **options: object) -> A2CConfig | PPOConfig:
    if work.algorithm == "ppo":
        options |= {"epochs": work.epochs, "minibatch_size": work.minibatch_size}
    config = (PPOConfig if work.algorithm == "ppo" else A2CConfig)(
        total_steps=work.total_steps,
        rollout_length=work.rollout_length,
        lr=work.lr,
        device=device,
        **options,
    )
    config.env.id, config.env.num_envs = work.env_id, work.num_envs
    config.env.normalize_observation = config.env.normalize_reward = work.normalize
    config.eval.every = config.eval.gif_steps = 0
    if work.atari:
        config.env.options = {"repeat_action_probability": 0.0}
    else:
        config.network.hidden = [work.width] * 2
    return config


def train(work: Workload, device: str, **options: object) -> Result:
    # The rate leaves the final evaluation out, so the benchmark does not wait for one.
    unplayed = mock.patch.object(Judge, "final", return_value=Evaluation(0.0, {}))
    with tempfile.TemporaryDirectory() as folder, unplayed:
        recipe = ppo if work.algorithm == "ppo" else a2c
        summary = recipe.train(_config(work, device, run_dir=folder, **options))
    return Result(summary["steps_per_second"], summary["warm_up_seconds"])


def _collector(work: Workload, device: str, **options: bool) -> RolloutCollector:
    config = prepare(_config(work, device))
    env = build_env(config)
    return RolloutCollector(
        env,
        build_model(config, env).policy,
        frames_per_batch=work.batch_size,
        total_frames=work.total_steps,
        cuda_graph=True,
        **options,
    )


def collect(work: Workload, device: str) -> Result:
    collector = _collector(work, device)
    return from_laps(
        [time.perf_counter(), *(time.perf_counter() for _ in collector)], work.batch_size
    )


def simulate(work: Workload, device: str) -> Result:
    """Step the simulator with actions drawn beforehand, and no policy, transforms or storage."""
    env = build_env(prepare(_config(work, "cpu"))).base_env
    actions = env.action_spec.rand((work.rollout_length,)).unbind()
    env.reset_tensors()
    laps = [time.perf_counter()]
    for _ in range(work.batches):
        for action in actions:
            if len(ended := env.step_tensors({"action": action})["done"].nonzero()):
                env.reset_tensors(ended[:, 0])
        laps.append(time.perf_counter())
    return from_laps(laps, work.batch_size)


def bytes_a_step(batch: TensorDictBase) -> float:
    """Count all the memory that a batch keeps alive."""
    assert batch["next", "done"].any(), "The batch must hold episode ends."
    tensors = [x for x in batch.values(True, True) if isinstance(x, torch.Tensor)]
    if (final := final_observations(batch)) is not None:
        tensors += [final.env, final.time, *final.values.values()]
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in tensors}
    return sum(storages.values()) / batch.numel()


def memory(work: Workload, device: str, compact: bool) -> Result:
    *_, batch = _collector(work, device, compact=compact)
    return Result(bytes_a_step(batch))
