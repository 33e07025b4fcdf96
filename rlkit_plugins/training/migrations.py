"""Turns what older releases stored into what this one stores. No other code knows their formats.

Format 1 has no ``run.json``, and its checkpoints hold no counters, random state or replay.
Formats 1 and 2 lack the options that say what a network sees and how it is scored.
"""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit_plugins.envs.factory import find_spec, is_atari_game
from rlkit_plugins.errors import UsageError
from rlkit_plugins.training import files
from rlkit_plugins.training.metrics import read_metrics


def upgrade_config(saved: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return a stored config with today's options set to what the run did.

    Args:
        folder: the run's, or its checkpoint.
    """
    config = copy.deepcopy(dict(saved))
    env, evaluation = config["env"], config.setdefault("eval", {})
    if "actions" in evaluation:
        return config
    evaluation["share"] = 1.0
    if "per_group" in config:
        evaluation["actions"] = "greedy"
        return config
    if "images" not in env:
        env["images"] = None if _has_convolutions(folder) else []
    env |= {"grids": [], "codes": [], "integers": "bytes", "observation_eps": 1e-8}
    if env["images"] == []:
        env["frames"] = 1  # It applied to images alone.
    config.setdefault("network", {})["scale_actions"] = False
    evaluation["actions"] = "sampled" if _is_atari(env) else "greedy"
    # Each evaluation env played at least one episode.
    evaluation["final_episodes"] = max(evaluation.get(x, 1) for x in ("episodes", "final_episodes"))
    return config


def _is_atari(env: Mapping[str, Any]) -> bool:
    name = str(env.get("id")).removeprefix("ale_py:")
    if ":" in name:  # Looking it up would import the user's module.
        return "noop_max" in (env.get("options") or {})
    try:
        return is_atari_game(find_spec(name))
    except UsageError:
        return name.startswith("ALE/")


def _has_convolutions(folder: Path) -> bool:
    for path in folder.glob("**/components/*-model/state.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            return any("convolutions" in name for name in arrays)
    return False


def upgrade_metadata(metadata: Mapping[str, Any], checkpoint: Path) -> dict[str, Any]:
    """Return a checkpoint's ``step``, ``config``, ``progress`` and ``score``."""
    upgraded: dict[str, Any] = {"score": None, **copy.deepcopy(dict(metadata))}
    if metadata["format_version"] >= 3:
        return upgraded
    upgraded["config"] = upgrade_config(metadata["config"], checkpoint)
    if metadata["format_version"] == 1:
        upgraded["progress"] = _progress_of_format_1(metadata, checkpoint.parent.parent)
    progress = upgraded["progress"]
    for name in ("share", "anchor"):  # An extended run's schedules went on from these.
        progress["counters"].pop(name, None)
    progress["log"] |= {"lengths": [], "longest": 0}
    return upgraded


def _progress_of_format_1(metadata: Mapping[str, Any], run_dir: Path) -> dict[str, Any]:
    """Work out from the folder's other files what such a checkpoint does not hold."""
    step, saved = metadata["step"], metadata["config"]
    columns = read_metrics(run_dir / "metrics.csv", {"episodes", "seconds"}, strict=False)

    def so_far(name: str) -> list[float]:
        values = columns[name][columns["step"] <= step] if name in columns else np.empty(0)
        return values[np.isfinite(values)].tolist()

    episodes = int(sum(so_far("episodes")))
    batches = math.ceil(step / (saved["env"]["num_envs"] * saved["rollout_length"]))
    if saved.get("episodes_per_batch"):
        batches = max(1, episodes // saved["episodes_per_batch"])
    seconds = max(so_far("seconds"), default=0.0)
    return {
        "counters": {"step": step, "batches": batches, "seconds": seconds},
        "log": {"episodes": episodes, "steps": 0, "recent": [], "totals": []},
        "milestones": (files.read_json(run_dir / "summary.json") or {}).get("milestones", {}),
    }
