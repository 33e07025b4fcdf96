"""Stable-Baselines3 on the same work."""

import time
from functools import partial

import ale_py  # noqa: F401  Registers the Atari ids.
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from benchmarks.workloads import Result, Workload, from_laps


class _Laps(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.laps: list[float] = []

    def _on_rollout_start(self) -> None:
        self.laps.append(time.perf_counter())

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def atari_env(id: str, count: int, seed: int, kind: type) -> VecFrameStack:
    # SB3's wrappers skip the frames themselves.
    options = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "rgb"}
    env = make_atari_env(f"ale_py:{id}", count, seed, env_kwargs=options, vec_env_cls=kind)
    return VecFrameStack(env, 4)


def train(work: Workload, device: str, threads: int, processes: bool = False) -> Result:
    torch.set_num_threads(threads)
    kind = SubprocVecEnv if processes else DummyVecEnv
    if work.atari:
        env = atari_env(work.env_id, work.num_envs, 0, kind)
    else:
        env = make_vec_env(work.env_id, work.num_envs, seed=0, vec_env_cls=kind)
    if work.algorithm == "ppo":
        algorithm = partial(PPO, batch_size=work.minibatch_size, n_epochs=work.epochs)
    else:
        algorithm = A2C
    model = algorithm(
        "CnnPolicy" if work.atari else "MlpPolicy",
        VecNormalize(env) if work.normalize else env,
        learning_rate=work.lr,
        n_steps=work.rollout_length,
        ent_coef=0.01,
        policy_kwargs={} if work.atari else {"net_arch": [work.width] * 2},
        seed=0,
        device=device,
    )
    model.learn(work.total_steps, callback=(callback := _Laps()))
    env.close()
    return from_laps(callback.laps, work.batch_size)
