"""Turns every open choice of a config into a value, from the env and the machine."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.checkpoints import find_checkpoint, read_metadata
from rlkit_plugins.training.config import OnPolicyConfig, check_ranges
from rlkit_plugins.training.folder import check_same_experiment, choose_run_dir, saved_config
from rlkit_plugins.training.loggers import check_loggers
from rlkit_plugins.training.machine import choose_device
from rlkit_plugins.training.multi_agent.assembly import fill_multi_agent
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.on_policy_defaults import fill_on_policy
from rlkit_plugins.training.process import set_up_process


def prepare[Config: OnPolicyConfig | DQNConfig](config: Config) -> Config:
    """Return a checked copy of ``config`` with nothing left open, and set up the process for it.

    That seeds Python, numpy and torch, sets torch's thread count, and tunes the allocator.
    """
    config = copy.deepcopy(config)
    check_ranges(config)
    if config.env.id is None:
        raise UsageError("Name an env with env.id=..., or choose a preset.")
    check_loggers(config)
    config.run_dir = str(choose_run_dir(config.run_dir, config.env.id, config.seed))
    earlier = saved_config(config.run_dir)
    if config.init_from is not None:
        # The other run may have gone on since this one started from it, or be gone.
        used = None if earlier is None else earlier.get("init_from")
        given = Path(config.init_from).expanduser().resolve()
        if used is not None and given in (found := Path(used).resolve(), *found.parents[:2]):
            config.init_from = used
        else:
            config.init_from = str(find_checkpoint(config.init_from))
            earlier = read_metadata(config.init_from)["config"]
    fill_in(config, earlier, training=True)
    if config.target_return is not None and not config.eval.every:
        raise UsageError("target_return is checked at evaluations, so eval.every must not be 0.")
    check_same_experiment(config)
    set_up_process(config.seed, config.threads)
    return config


def fill_in(
    config: OnPolicyConfig | DQNConfig, earlier: Mapping[str, Any] | None, *, training: bool
) -> None:
    """Fill in the open options. ``earlier`` is the config of the weights that will be loaded.

    Only a config for ``training`` has to fit into memory.
    """
    config.device = choose_device(config.device)
    if isinstance(config, DQNConfig):
        fill_multi_agent(config, training)
    else:
        fill_on_policy(config, earlier, training)
    if config.eval.every is None:
        config.eval.every = math.ceil(config.total_steps / 10)
