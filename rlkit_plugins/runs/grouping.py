"""Reads run folders, and groups those that differ only in their seed."""

import re
import statistics
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.files import read_json
from rlkit_plugins.training.folder import STOCK
from rlkit_plugins.training.metrics import Columns, read_metrics
from rlkit_plugins.training.saved_config import RECIPES, experiment, read_saved, to_config

AGAINST_STEPS = ("entropy", "loss_objective", "loss_critic", "loss")
PLOTTED = {"episode_return", "seconds", *AGAINST_STEPS}
_LONGEST_LABEL = 60


class Record(NamedTuple):
    path: Path
    options: dict[str, Any]  # Without the seed.
    metrics: Columns
    summary: dict[str, Any] | None  # None until the run has finished.
    identity: Hashable  # The same in a copy of the folder.

    @property
    def progress(self) -> tuple[bool, int]:
        return self.summary is not None, len(self.metrics.get("step", ()))


def _folders(path: Path) -> list[Path]:
    if (path / "config.yaml").exists() and (path / "metrics.csv").exists():
        return [path]
    inside = sorted(
        x.parent for x in path.rglob("metrics.csv") if x.with_name("config.yaml").exists()
    )
    if not inside:
        raise UsageError(f"There is no run with a metrics.csv in {path}.")
    return inside


def _read(path: Path) -> Record:
    config = to_config(read_saved(path))
    origin = read_json(path / "run.json") or {}
    recipe = origin.get("recipe", RECIPES[type(config)])
    options = {"recipe": str(recipe).removeprefix(STOCK), **experiment(config)}
    # When and how a run was watched does not change what it learned.
    options = {k: x for k, x in options.items() if not re.match(r"seed$|log_steps|eval\.gif", k)}
    if config.target_return is None:
        del options["eval.every"], options["eval.share"]
    if "resized_at" in origin:  # Its schedules were those of another length until then.
        options["extended_at"] = origin["resized_at"]
    metrics = read_metrics(path / "metrics.csv", PLOTTED)
    identity = config.seed, origin.get("id") or tuple(metrics.get("seconds", ())[:3])
    return Record(path, options, metrics, read_json(path / "summary.json"), identity)


def group_runs(paths: Sequence[str | Path]) -> dict[str, list[Record]]:
    """Return the groups by their labels. A path may also be a folder of runs."""
    found = {x.resolve(): x for path in paths for x in _folders(Path(path).expanduser())}
    groups: list[list[Record]] = []
    for record in map(_read, found.values()):
        same = next((group for group in groups if group[0].options == record.options), None)
        if same is None:
            groups.append(same := [])
        copies = [record, *(x for x in same if x.identity == record.identity)]
        same[:] = [x for x in same if x.identity != record.identity]
        same.append(max(copies, key=lambda copy: copy.progress))
    labels = [_label(group, groups) for group in groups]
    return {
        label if labels.count(label) == 1 else f"{label} like {group[0].path}": group
        for label, group in zip(labels, groups, strict=True)
    }


def _label(group: list[Record], groups: list[list[Record]]) -> str:
    """Name the recipe and env, and what sets the group apart from others of the same two."""
    own, kind = group[0].options, ("recipe", "env.id")
    rivals = [x[0].options for x in groups if all(x[0].options[k] == own[k] for k in kind)]
    apart = [f"{k}={x}" for k, x in own.items() if any(rival.get(k) != x for rival in rivals)]
    details = textwrap.shorten(", ".join(sorted(apart, key=len)), _LONGEST_LABEL, placeholder=" …")
    return f"{own['recipe']} {own['env.id']} {details}".strip()


def score_rows(groups: dict[str, list[Record]]) -> Iterator[dict[str, Any]]:
    """Yield each group's final scores, over its finished runs. Agent groups get a row each."""
    for label, records in groups.items():
        done = [record.summary for record in records if record.summary is not None]
        scores = [x["eval_return"] for x in done]
        by_agents = [x if isinstance(x, dict) else {"": x} for x in scores]
        for agents in by_agents[0] if done else [""]:
            values = [score[agents] for score in by_agents]
            yield {
                "group": f"{label}: {agents}" if agents else label,
                "runs": len(records),
                "finished": len(done),
                "steps": statistics.fmean(x["steps"] for x in done) if done else None,
                "seconds": statistics.fmean(x["seconds"] for x in done) if done else None,
                "eval_return": statistics.fmean(values) if done else None,
                "deviation": statistics.stdev(values) if len(done) > 1 else None,
            }
