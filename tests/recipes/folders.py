"""Settings for tiny runs, and readers of their folders."""

import csv
import json

import numpy as np
import yaml

TINY = [
    "total_steps=256",
    "env.num_envs=2",
    "rollout_length=32",
    "epochs=2",
    "eval.episodes=4",
    "eval.gif_steps=0",
    "device=cpu",
]
COUNTING = "env.id=tests.counting:Counting-v0"


def summary(run):
    return json.loads((run / "summary.json").read_text())


def config(run):
    return yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))


def column(run, name):
    with (run / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def stored(run, part):
    """Return the part's arrays in the latest checkpoint."""
    file = max(run.glob(f"checkpoints/checkpoint-*/components/*{part}*/state.npz"))
    return dict(np.load(file))


_SMALL = ["env.num_envs=2", "eval.episodes=2", "eval.gif_steps=0", "device=cpu", "total_steps=640"]
_PENDULUM = ["env.id=Pendulum-v1", "env.options.max_episode_steps=9", *_SMALL]
# Each recipe's 640 steps, in batches of 32, with a row for every second batch.
SMALL_RUNS = {
    "ppo": [*_PENDULUM, "rollout_length=16", "epochs=2", "acting_rate=0.5", "log_steps=64"],
    "a2c": [*_PENDULUM, "rollout_length=16", "log_steps=64"],
    "multi-agent-dqn": [
        *("env.id=vmas/simple_tag", "env.options.max_steps=9", "rollout_length=16", *_SMALL),
        *("random_steps=64", "minibatch_size=8", "updates=2", "log_steps=64", "replay_size=200"),
        *("prioritized=true", "target_every=100", "eval.final_episodes=20"),
    ],
}


def rows(run):
    """Return metrics.csv without its times."""
    with (run / "metrics.csv").open() as file:
        return [{k: x for k, x in row.items() if k != "seconds"} for row in csv.DictReader(file)]
