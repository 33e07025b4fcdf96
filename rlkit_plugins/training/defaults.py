"""Turns every open choice of a config into a value, from the env and the machine."""

import contextlib
import copy
import math
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from rlkit_plugins.console import forgiving_output
from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.checkpoints import find_checkpoint, read_metadata
from rlkit_plugins.training.config import OnPolicyConfig, RunConfig, check_ranges, walk
from rlkit_plugins.training.folder import check_same_experiment, choose_run_dir, saved_config
from rlkit_plugins.training.loggers import check_loggers
from rlkit_plugins.training.machine import choose_device
from rlkit_plugins.training.multi_agent.assembly import fill_multi_agent
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.on_policy_defaults import fill_on_policy
from rlkit_plugins.training.plain import as_builtin, with_arrays
from rlkit_plugins.training.process import set_up_process
from rlkit_plugins.training.turns import taking_turns

# What a network sees and does. A run takes them from the weights that it loads, unless told.
_OF_THE_WEIGHTS = (
    *("env.images", "env.grids", "env.integers", "env.frames", "env.normalize_observation"),
    *("env.codes", "env.observation_eps", "network.scale_actions", "network.convolutions"),
)
_OF_THE_RUN = ("eval.actions", "eval.share", "eval.final_episodes", "eval.max_steps")
_HOLD_ANY_OBJECT = (
    "env.options",
    "env.wrappers",
    "env.transforms",
    "network.trunk",
    "workers.ray_options",
)
_SHARE_FOR_EVALUATIONS = 0.2


@taking_turns()
@forgiving_output()
def prepare[Config: OnPolicyConfig | DQNConfig](config: Config) -> Config:
    """Return a checked copy of ``config`` with nothing left open, and set up the process for it.

    That seeds Python, numpy and torch, sets torch's thread count, and tunes the allocator.
    """
    config = copy.deepcopy(config)
    for name, owner, item in walk(config):
        value = getattr(owner, item.name)
        if name in _HOLD_ANY_OBJECT:
            with_arrays(value, None, name)  # Refuses a stored config's stand-in for an object.
        else:
            setattr(owner, item.name, as_builtin(value))
    check_ranges(config)
    if config.env.id is None:
        raise UsageError("Name an env with env.id=..., or choose a preset.")
    check_loggers(config)
    vars(config)["working_folder"] = os.getcwd()
    config.run_dir = str(choose_run_dir(config.run_dir, config.env.id, config.seed).absolute())
    if (own := saved_config(config.run_dir)) is not None:
        _inherit(config, own, (*_OF_THE_WEIGHTS, *_OF_THE_RUN))
    if config.init_from is not None:
        # The other run may have gone on since this one started from it, or be gone.
        used = None if own is None else own.get("init_from")
        given = Path(config.init_from).expanduser().resolve()
        if used is not None and given in (found := Path(used).resolve(), *found.parents[:2]):
            config.init_from = used
        else:
            config.init_from = str(find_checkpoint(config.init_from))
            _inherit(config, read_metadata(config.init_from)["config"], _OF_THE_WEIGHTS)
    fill_in(config, own, training=True)
    if config.target_return is not None and not config.eval.every:
        raise UsageError("target_return is checked at evaluations, so eval.every must not be 0.")
    check_same_experiment(config)
    set_up_process(config.seed, config.threads)
    return config


def _inherit(config: RunConfig, saved: Mapping[str, Any], names: Container[str]) -> None:
    for name, owner, item in walk(config):
        if name in names and getattr(owner, item.name) in (None, "auto"):
            stored = saved.get(name.partition(".")[0], {})
            setattr(owner, item.name, stored.get(item.name, getattr(owner, item.name)))


def fill_in(
    config: OnPolicyConfig | DQNConfig, own: Mapping[str, Any] | None, *, training: bool
) -> None:
    """Fill in the open options. ``own`` is the stored config of the run that is continued.

    Only a config for ``training`` has to fit into memory.
    """
    config.device = choose_device(config.device)
    with contextlib.chdir(os.getcwd()):  # The env that is tried may move elsewhere.
        if isinstance(config, DQNConfig):
            fill_multi_agent(config, training)
        else:
            fill_on_policy(config, own, training)
    if config.eval.share is None:
        asked = config.eval.every is not None or config.target_return is not None
        config.eval.share = 1.0 if asked else _SHARE_FOR_EVALUATIONS
    if config.eval.every is None:
        config.eval.every = math.ceil(config.total_steps / 10)
