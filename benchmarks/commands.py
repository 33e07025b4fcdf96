"""Whole commands that do little work, so that starting, loading and saving are most of them."""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contests import Contest

_BATCH = 2048
# As our defaults do, it trains on 8 envs, saves, and plays 20 episodes on 10.
_SB3 = f"""
import sys, torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

command, path, device = sys.argv[1:]
torch.set_num_threads(1)
env = make_vec_env("Pendulum-v1", 8)
if command == "ppo":
    model = PPO("MlpPolicy", env, n_steps={_BATCH // 8}, batch_size=256, device=device)
else:
    model = PPO.load(path, env, device)
if command != "eval":
    model.learn({_BATCH}).save(path)
evaluate_policy(model, make_vec_env("Pendulum-v1", 10), 20)
"""


def _python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def short_commands(device: str) -> Iterator[Contest]:
    with tempfile.TemporaryDirectory() as folder:
        run, runs, batches = Path(folder, "0"), itertools.count(), itertools.count(2)

        def rlkit(*arguments: object) -> None:
            _python("-m", "rlkit_plugins", *arguments, f"device={device}")

        def start() -> None:
            options = ["env.id=Pendulum-v1", f"total_steps={_BATCH}", "eval.gif_steps=0"]
            rlkit("ppo", *options, f"run_dir={Path(folder, str(next(runs)))}")

        def contest(command: str, about: str, ours: object) -> Contest:
            def sb3() -> None:
                _python("-c", _SB3, command, Path(folder, "sb3.zip"), device)

            return Contest(f"rlkit {command}, {about}", {"ours": ours, "SB3": sb3}, unit="ms")

        def resume() -> None:
            rlkit("resume", run, f"total_steps={next(batches) * _BATCH}")

        yield contest("ppo", "one batch", start)
        yield contest("resume", "one more batch", resume)
        yield contest("eval", "20 episodes", lambda: rlkit("eval", run, "gif=false"))
