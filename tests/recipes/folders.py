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
    (file,) = run.glob(f"checkpoints/*/components/*{part}*/state.npz")
    return dict(np.load(file))
