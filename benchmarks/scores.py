"""Trains presets to their scores, each as a whole process, and keeps their times and curves."""

import csv
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_MOST_POINTS = 100
_PROGRAMS = {"rlkit": "rlkit_plugins", "sb3": "benchmarks.sb3_scores"}


@dataclass(frozen=True)
class Task:
    """A command, its seeds, and the score that it is meant to reach."""

    command: str
    aim: float | None
    seeds: Sequence[int] = (0,)
    tuned: bool = False  # A preset that the GPU check trains.


_THREE = (0, 1, 2)
_OWN_ENVS = {
    **dict.fromkeys(("Codes", "Counts", "Table", "Words", "Depths"), "3e4"),
    "Flags": "1e4",
    "Thermostat": "2e5",
}
TASKS = {
    "cartpole": Task("rlkit ppo", 475, range(5), tuned=True),
    "cartpole-race": Task(
        "rlkit ppo target_return=475 eval.episodes=20 eval.gif_steps=0", 475, _THREE
    ),
    "cartpole-race-sb3": Task("sb3 cartpole", 475, _THREE),
    "cartpole-a2c": Task("rlkit a2c", 475, tuned=True),
    "pong": Task("rlkit ppo preset=pong", 18, _THREE, tuned=True),
    "pong-sb3": Task("sb3 pong", None),
    "kung-fu": Task("rlkit a2c preset=kung_fu", 10_000, tuned=True),
    "halfcheetah": Task("rlkit ppo preset=mujoco", 1443, _THREE, tuned=True),
    "hopper": Task("rlkit ppo preset=mujoco env.id=Hopper-v5", 2383, _THREE),
    "tag": Task("rlkit multi-agent-dqn preset=tag", 75, _THREE, tuned=True),
    **{
        f"spread-{mixer}": Task(
            f"rlkit multi-agent-dqn preset=spread mixer={mixer}", None, tuned=mixer == "none"
        )
        for mixer in ("none", "vdn", "qmix")
    },
    "cartpole-classic": Task("rlkit ppo preset=cartpole_classic target_return=198", 195),
    "pong-classic": Task("rlkit ppo preset=pong_classic target_return=-14 threads=1", -15),
    "kung-fu-classic": Task("rlkit a2c preset=kung_fu_classic target_return=7000 threads=1", 5000),
    "tag-classic": Task(
        "rlkit multi-agent-dqn preset=tag_classic target_return=15 eval.final_episodes=2048",
        None,
        (123,),
    ),
    "minigrid": Task(
        "rlkit ppo env.id=minigrid:MiniGrid-Empty-Random-5x5-v0 total_steps=3e4", 0.9, _THREE
    ),
    **{
        f"own-{name.lower()}": Task(
            f"rlkit ppo env.id=benchmarks.own_envs:{name}-v0 total_steps={steps}", 9
        )
        for name, steps in _OWN_ENVS.items()
    },
}


@dataclass
class Outcome:
    """One run.

    Attributes:
        curve: seconds since the process began, and the mean training return about then.
        alone: no other run shared the machine.
    """

    seed: int
    steps: int
    seconds: float
    score: float
    remark: str
    curve: list[list[float]]
    alone: bool = True


def train(
    task: Task, seed: int, device: str, *options: str, timeout: float | None = None
) -> Outcome:
    program, *arguments = shlex.split(task.command)
    with tempfile.TemporaryDirectory() as folder:
        arguments += [*options, f"seed={seed}", f"device={device}", f"run_dir={folder}"]
        command = [sys.executable, "-m", _PROGRAMS[program], *arguments]
        began, clock = time.perf_counter(), time.time()
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise RuntimeError(f"{task.command} failed:\n{done.stderr}")
        summary = json.loads(Path(folder, "summary.json").read_text("utf-8"))
        curve = _curve(Path(folder, "metrics.csv"), clock)
    return Outcome(seed, summary["steps"], round(seconds, 1), *_score(summary), curve)


def _score(summary: dict[str, Any]) -> tuple[float, str]:
    """Return the figure that an aim is about, and what else it takes to judge it."""
    rows = summary.get("eval_table")
    if rows is None:
        return summary["eval_return"], ""
    found = {tuple(row["players"].values()): row for row in rows}
    if "catches" in rows[0]:
        catches = {players: row["catches"] for players, row in found.items()}
        held, chance = catches["scripted", "learned"], catches["random", "random"]
        return catches["learned", "random"], f" (prey {held:.1f}, random {chance:.2f})"
    (score, error), (chance, its_error) = (
        (*row["returns"].values(), *row["standard_errors"].values()) for row in (rows[0], rows[-1])
    )
    return score, f" ± {error:.1f} (random {chance:.1f} ± {its_error:.1f})"


def _curve(path: Path, process_began: float) -> list[list[float]]:
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    # The file counts from the start of training, and was last written at its last row.
    start_up = path.stat().st_mtime - process_began - float(rows[-1]["seconds"])
    known = [row for row in rows if row.get("episode_return")]
    size = -(-len(known) // _MOST_POINTS) or 1
    parts = [known[start : start + size] for start in range(0, len(known), size)]
    return [
        [
            round(start_up + float(part[-1]["seconds"]), 1),
            round(sum(float(row["episode_return"]) for row in part) / len(part), 1),
        ]
        for part in parts
    ]
