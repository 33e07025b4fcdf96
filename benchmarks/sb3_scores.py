"""Trains Stable-Baselines3 with the RL Zoo's settings, and leaves files like those of our runs.

Usage: python -m benchmarks.sb3_scores cartpole|pong seed=N device=NAME run_dir=FOLDER
"""

import csv
import json
import os
import sys
import time
from pathlib import Path

import rlkit_plugins.recipes  # noqa: F401  Gives it our OpenMP setting, before torch loads.

# isort: split
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import (
    BaseCallback,
    EvalCallback,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from benchmarks.sb3 import atari_env

_EPISODES, _CARTPOLE_STEPS, _PONG_STEPS, _ATARI_SCHEDULE = 20, 100_000, 450_000, 10_000_000


class _Curve(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[int, float, float]] = []
        self.began = time.time()

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                seconds = time.time() - self.began
                self.rows.append((self.num_timesteps, seconds, info["episode"]["r"]))
        return True


def cartpole(seed: int, device: str, curve: _Curve) -> tuple[PPO, VecEnv]:
    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed),
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        seed=seed,
        device=device,
    )
    judge = make_vec_env("CartPole-v1", _EPISODES, seed + 1000)
    stop = EvalCallback(judge, StopTrainingOnRewardThreshold(475), None, _EPISODES, 8192 // 8)
    return model.learn(_CARTPOLE_STEPS, [curve, stop]), judge


def pong(seed: int, device: str, curve: _Curve) -> tuple[PPO, VecEnv]:
    def share(left: float) -> float:
        return 1 - (1 - left) * _PONG_STEPS / _ATARI_SCHEDULE

    model = PPO(
        "CnnPolicy",
        env := atari_env("ALE/Pong-v5", 8, seed, SubprocVecEnv),
        learning_rate=lambda left: 2.5e-4 * share(left),
        clip_range=lambda left: 0.1 * share(left),
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        ent_coef=0.01,
        seed=seed,
        device=device,
    )
    model.learn(_PONG_STEPS, curve)
    env.close()
    return model, atari_env("ALE/Pong-v5", 10, seed + 1000, SubprocVecEnv)


def main() -> None:
    task, *assignments = sys.argv[1:]
    options = dict(assignment.split("=", 1) for assignment in assignments)
    train, folder = {"cartpole": cartpole, "pong": pong}[task], Path(options["run_dir"])
    model, judge = train(int(options["seed"]), options["device"], curve := _Curve())
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "metrics.csv", "w", newline="") as file:
        csv.writer(file).writerows([("step", "seconds", "episode_return"), *curve.rows])
    # Like ours, the file bears the time of its last row.
    os.utime(file.name, (curve.began + curve.rows[-1][1],) * 2)
    score, _ = evaluate_policy(model, judge, _EPISODES, deterministic=task != "pong")
    judge.close()
    summary = {"steps": model.num_timesteps, "eval_return": float(score)}
    (folder / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main()
