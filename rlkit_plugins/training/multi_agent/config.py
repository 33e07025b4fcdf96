"""The options of a multi-agent DQN run."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

from rlkit_plugins.errors import UsageError
from rlkit_plugins.modules.q_networks import MIXERS
from rlkit_plugins.training.config import (
    FRACTION,
    MILLION,
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    WIDTHS,
    EvalConfig,
    Open,
    RunConfig,
    SimulatorConfig,
    check_ranges,
    one_of,
    option,
    up_to,
)


@dataclass
class VmasConfig(SimulatorConfig):
    id: Open[str] = option(None, "vmas/SCENARIO, or vmas/module:Class for your own")
    num_envs: int = option(128, "copies that step together", MILLION)
    options: dict[str, Any] = option({}, "the arguments of FastVmasEnv and of the scenario")
    frames: int = option(1, "observations that an agent sees at once, oldest first", up_to(1024))


@dataclass
class ContestConfig(EvalConfig):
    episodes: int = option(128, "episodes in each, one for each evaluation env", MILLION)
    final_episodes: int = option(512, "episodes in each row of the final table", MILLION)
    epsilon: float = option(0.0, "the chance of a random action", FRACTION)


@dataclass
class GroupConfig:
    """What each group may set for itself."""

    hidden: list[int] = option([64, 64], "widths of the ReLU layers", WIDTHS)
    shared: bool = option(True, "one network for all of a group's agents")
    mixer: str = option("none", "none (independent learners), vdn or qmix", one_of(*MIXERS))
    gamma: float = option(0.95, "discount", FRACTION)
    double_dqn: bool = option(True, "the network picks the next action, and its target values it")
    n_steps: int = option(3, "rewards in a return", POSITIVE)
    loss: str = option("smooth_l1", "l2 is squared, and smooth_l1 Huber", one_of("l2", "smooth_l1"))
    lr: float = option(1e-3, "Adam's learning rate", NOT_NEGATIVE)
    lr_end: float = option(0.1, "the share of lr left at the end; 1 keeps it", NOT_NEGATIVE)
    max_grad_norm: float | None = option(10.0, "clips the gradient; off if null", POSITIVE)
    updates: int = option(10, "updates after each batch", up_to(100_000))
    minibatch_size: int = option(256, "transitions in an update", POSITIVE)
    replay_size: int = option(200_000, "transitions in the replay buffer", POSITIVE)
    replay_unit: Open[str] = option(
        None,
        "whose step a transition is; agent if they learn alone and share",
        one_of("agent", "group"),
    )
    prioritized: bool = option(False, "sample transitions by their error")
    target_every: int = option(
        5000, "env steps between target moves, at most one a batch", POSITIVE
    )
    target_rate: float = option(1.0, "the share of the way that it moves; 1 is a copy", RATE)
    random_share: float = option(0.0, "the share of envs where it always plays at random", FRACTION)
    epsilon_start: float = option(1.0, "the chance of a random action at first", FRACTION)
    epsilon_end: float = option(0.05, "that chance at last", FRACTION)
    epsilon_steps: Open[int] = option(None, "env steps between the two; 30% of the run", POSITIVE)


@dataclass
class DQNConfig(GroupConfig, RunConfig):
    env: VmasConfig = field(default_factory=VmasConfig)
    eval: ContestConfig = field(default_factory=ContestConfig)
    total_steps: int = option(1_000_000, "env steps, rounded up to whole batches", POSITIVE)
    log_steps: int = option(10_000, "the fewest steps in a row of metrics.csv", POSITIVE)
    rollout_length: int = option(10, "steps of each env in a batch", POSITIVE)
    random_steps: int = option(10_000, "env steps of random play before any update", NOT_NEGATIVE)
    overlap: bool = option(False, "on a CPU, learn in a second thread while collecting")
    per_group: dict[str, Any] = option({}, "a group's own values: per_group.GROUP.OPTION=...")

    @property
    def batch_size(self) -> int:
        return self.env.num_envs * self.rollout_length

    def network_options(self, saved: dict[str, Any]) -> dict[str, Any]:
        return {"env.options.groups": saved["env"]["options"].get("groups")}

    def for_group(self, group: str) -> Self:
        """Return this config with the group's own values in place, checked and filled in."""
        own = self.per_group.get(group, {})
        known = [item.name for item in dataclasses.fields(GroupConfig)]
        if not isinstance(own, dict) or not set(own) <= set(known):
            raise UsageError(f"per_group.{group}={own} may set only {', '.join(known)}.")
        config = dataclasses.replace(self, **own)
        try:
            for name, value in own.items():
                default = getattr(GroupConfig(), name)
                if type(default) in (bool, int, list) and type(value) is not type(default):
                    raise TypeError(f"{name} must be of type {type(default).__name__}.")
                if value is None and name not in ("max_grad_norm", "replay_unit"):
                    raise TypeError(f"{name} cannot be null. Leave it out to take the run's.")
            check_ranges(config)
        except (TypeError, UsageError) as error:
            raise UsageError(f"per_group.{group}={own} does not fit: {error}") from error
        alone = config.shared and config.mixer == "none"
        config.replay_unit = config.replay_unit or ("agent" if alone else "group")
        if config.replay_unit == "agent" and not alone:
            raise UsageError(f"{group}: replay_unit=agent needs shared=true and mixer=none.")
        if config.replay_size < config.minibatch_size:
            raise UsageError(
                f"{group}: replay_size={config.replay_size} is less than "
                f"minibatch_size={config.minibatch_size}."
            )
        return config
