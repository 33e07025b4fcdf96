"""All that one group of agents learns with."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchrl.objectives import HardUpdate, SoftUpdate

from rlkit_plugins.modules import MultiAgentQ
from rlkit_plugins.objectives import MultiAgentDQNLoss
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.log import crossed
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.multi_agent.replay import GroupReplay
from rlkit_plugins.training.scores import column_name


class Team:
    """A group's loss, target, learner, replay and exploration schedule.

    Attributes:
        config: the run's, with the group's own values in place.
    """

    def __init__(self, config: DQNConfig, model: MultiAgentQ, group: str) -> None:
        self.config = config = config.for_group(group)
        self.group, self._networks = group, model.groups[group]
        self._groups: Sequence[str] = list(model.groups)
        self.loss = MultiAgentDQNLoss(
            {group: self._networks.network},
            {group: self._networks.mixer},
            gamma=config.gamma,
            double_dqn=config.double_dqn,
            loss_function=config.loss,
        )
        self._updater = (
            HardUpdate(self.loss, value_network_update_interval=1)
            if config.target_rate == 1
            else SoftUpdate(self.loss, tau=config.target_rate)
        )
        self.learner = Learner(
            self.loss,
            config.lr,
            max_grad_norm=config.max_grad_norm,
            compile=bool(config.compile),
            cuda_graph=True,
        )
        self.replay = GroupReplay(config, group, self.loss.tensor_in_keys)
        self._targets_step = 0
        self.explore(0)

    def explore(self, step: int) -> None:
        """Set the chance of a random action for the steps that follow ``step``."""
        config = self.config
        share = min(1.0, step / config.epsilon_steps)
        epsilon = config.epsilon_start + share * (config.epsilon_end - config.epsilon_start)
        self._epsilon = 1.0 if step < config.random_steps else epsilon
        self._networks.exploration.epsilon.fill_(self._epsilon)

    def learn(self) -> None:
        """Make the updates that follow a batch, on one draw from the replay buffer."""
        config, replay = self.config, self.replay
        if not len(replay.buffer):
            return
        sample = replay.sample(config.updates * config.minibatch_size)
        for minibatch in self.learner.split(sample, config.minibatch_size):
            self.learner.step(minibatch)
        if config.prioritized:
            with torch.no_grad():
                self.loss(sample)
            replay.update_priorities(sample)

    def update_targets(self, step: int) -> None:
        """Move the target networks if ``target_every`` steps have passed."""
        if crossed(self.config.target_every, self._targets_step, step):
            self._updater.step()
        self._targets_step = step

    def copy_to_targets(self) -> None:
        self.loss.targets.load_state_dict(self.loss.online.state_dict())

    def read_stats(self) -> dict[str, float | None]:
        """Return the means since the last call, by their columns. Before any update, None."""
        found = self.learner.read_stats()
        stats = {name: found.get(f"{name}_{self.group}") for name in ("loss", "value")}
        stats |= {"grad_norm": found.get("grad_norm"), "epsilon": self._epsilon}
        return {column_name(name, self.group, self._groups): x for name, x in stats.items()}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the targets and the optimiser's state. The networks themselves are the model's."""
        optimizer = {f"learner.{name}": x for name, x in self.learner.state_dict().items()}
        return self.loss.targets.state_dict(prefix="targets.") | optimizer

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for prefix, part in (("targets.", self.loss.targets), ("learner.", self.learner)):
            part.load_state_dict(
                {k.removeprefix(prefix): x for k, x in state.items() if k.startswith(prefix)}
            )
