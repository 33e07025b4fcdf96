"""Rebuilds the policy of a checkpoint, with its env's transforms."""

import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torchrl.envs import TransformedEnv

from rlkit_plugins.errors import UsageError
from rlkit_plugins.modules import ActorCritic, MultiAgentQ
from rlkit_plugins.training import (
    DQNConfig,
    build_env,
    build_model,
    build_multi_agent_env,
    build_q_model,
    checkpoints,
)
from rlkit_plugins.training.defaults import fill_in
from rlkit_plugins.training.eval_sizes import Lengths
from rlkit_plugins.training.log import Log
from rlkit_plugins.training.playing import own_random_stream
from rlkit_plugins.training.reopening import reopen
from rlkit_plugins.training.saved_config import RecipeConfig
from rlkit_plugins.training.transform_state import TransformState


class Opened(NamedTuple):
    config: RecipeConfig
    env: TransformedEnv  # With one simulator.
    model: ActorCritic | MultiAgentQ
    step: int
    folder: Path  # The run's, or the one that a lone checkpoint is in.
    lengths: Lengths


def _choose(run: Path, checkpoint: str | int) -> Path:
    latest = checkpoints.find_checkpoint(run)
    if checkpoint == "last":
        return latest
    kept = {int(path.name.partition("-")[2]): path for path in checkpoints.list_checkpoints(run)}
    if checkpoint == "best":
        if (best := checkpoints.best_checkpoint(run)) is None:
            raise UsageError(f"No checkpoint in {run} has an evaluation. Use checkpoint=last.")
        return checkpoints.find_checkpoint(best)
    if checkpoint not in kept:
        raise UsageError(
            f"checkpoint={checkpoint} must be last, best, or a step in {sorted(kept)}."
        )
    return checkpoints.find_checkpoint(kept[int(checkpoint)])


@contextmanager
def opened(
    run: str | Path,
    checkpoint: str | int,
    trust_code: bool,
    changes: Mapping[str, Any],
    *,
    fp32: bool = False,
) -> Iterator[Opened]:
    """``run`` is a run folder or a checkpoint. The caller's random streams are left alone."""
    path = _choose(Path(run).expanduser(), checkpoint)
    folder = path.parents[1] if path.parent.name == "checkpoints" else path.parent
    metadata = checkpoints.read_metadata(path)
    config = reopen(metadata["config"], folder, trust_code, changes, local=True)
    config.compile = config.env.watch = False
    if fp32 and not isinstance(config, DQNConfig):
        config.precision = "fp32"
    with own_random_stream(config.seed), chdir(os.getcwd()):  # An env may move elsewhere.
        fill_in(config, metadata["config"], training=False)
        model: ActorCritic | MultiAgentQ
        if isinstance(config, DQNConfig):
            model = build_q_model(config, env := build_multi_agent_env(config, 1))
        else:
            model = build_model(config, env := build_env(config, 1))
        try:
            checkpoints.load_checkpoint(path, model=model, transforms=TransformState(env))
            (log := Log(())).restore(metadata["progress"]["log"])
            yield Opened(config, env, model, metadata["step"], folder, log.lengths)
        finally:
            env.close(raise_if_closed=False)
