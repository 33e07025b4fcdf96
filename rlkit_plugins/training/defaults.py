"""Turns every open choice of a config into a value, from the env and the machine."""

import copy
import math
from typing import TypeVar

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.checkpoints import find_checkpoint
from rlkit_plugins.training.config import OnPolicyConfig, check_ranges
from rlkit_plugins.training.folder import choose_run_dir
from rlkit_plugins.training.machine import choose_device
from rlkit_plugins.training.multi_agent.assembly import fill_multi_agent
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.on_policy_defaults import fill_on_policy
from rlkit_plugins.training.process import set_up_process

Config = TypeVar("Config", bound=OnPolicyConfig | DQNConfig)


def prepare(config: Config) -> Config:
    """Return a checked copy of ``config`` with nothing left open, and set up the process for it.

    That seeds Python, numpy and torch, sets torch's thread count, and tunes the allocator.
    """
    config = copy.deepcopy(config)
    check_ranges(config)
    if config.env.id is None:
        raise UsageError("Name an env with env.id=..., or choose a preset.")
    config.device = choose_device(config.device)
    config.run_dir = str(choose_run_dir(config.run_dir, config.env.id, config.seed))
    if config.init_from is not None:
        config.init_from = str(find_checkpoint(config.init_from))
    if isinstance(config, DQNConfig):
        fill_multi_agent(config)
    else:
        fill_on_policy(config)
    if config.eval.every is None:
        config.eval.every = math.ceil(config.total_steps / 10)
    if config.target_return is not None and not config.eval.every:
        raise UsageError("target_return is checked at evaluations, so eval.every must not be 0.")
    set_up_process(config.seed, config.threads)
    return config
