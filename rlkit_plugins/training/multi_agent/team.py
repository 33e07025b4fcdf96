"""All that one group of agents learns with."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import HardUpdate, SoftUpdate

from rlkit_plugins.keys import as_path
from rlkit_plugins.modules import MultiAgentQ
from rlkit_plugins.objectives import MultiAgentDQNLoss
from rlkit_plugins.replay import NStepTransitions, RingBuffer
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.log import crossed
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.scores import column_name


class Team:
    """A group's loss, target, learner, replay and exploration schedule.

    Attributes:
        config: the run's, with the group's own values in place.
    """

    def __init__(self, config: DQNConfig, model: MultiAgentQ, group: str) -> None:
        run = config
        self.config = config = run.for_group(group)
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
            compile=bool(config.compile and not config.overlap),  # Only a trace overlaps.
            cuda_graph=True,
            trace=True,
        )
        self.replay = RingBuffer(config.replay_size, config.prioritized, config.device)
        self._n_step = NStepTransitions(config.gamma, config.n_steps)
        self._keys = self.loss.tensor_in_keys
        self._targets_step = 0
        # Each group plays at random in envs of its own, so that the others meet it there.
        shares = [
            run.for_group(g).random_share for g in self._groups[: self._groups.index(group) + 1]
        ]
        edges = (math.floor(config.env.num_envs * sum(x) + 1e-9) for x in (shares[:-1], shares))
        self._networks.exploration.random_envs = slice(*edges)
        self.explore(0)

    def explore(self, step: int) -> None:
        """Set the chance of a random action for the steps that follow ``step``."""
        config = self.config
        share = min(1.0, step / config.epsilon_steps)
        epsilon = config.epsilon_start + share * (config.epsilon_end - config.epsilon_start)
        self._epsilon = 1.0 if step < config.random_steps else epsilon
        self._networks.exploration.epsilon.fill_(self._epsilon)

    def remember(self, batch: TensorDictBase) -> None:
        """Add the group's transitions in a collected batch, ``[envs, time]``, to its replay."""
        if self.config.n_steps > 1:
            batch = self._n_step(batch.select(*self._keys, ("next", "done"), strict=False))
        if not batch.batch_size.numel():
            return
        agents = batch[self.group, "action"].shape[2] if self.config.replay_unit == "agent" else 1
        rows = {}
        for key in self._keys:
            if (value := batch.get(key, None)) is None:
                continue
            rows[key] = value = value.transpose(0, 1).flatten(0, 1)
            if agents > 1 and self.group in as_path(key):
                rows[key] = value.flatten(0, 1).unsqueeze(1)
            elif agents > 1:
                rows[key] = value.repeat_interleave(agents, 0)
        self.replay.extend(rows)

    def learn(self) -> None:
        """Make the updates that follow a batch, on one draw from the replay buffer."""
        if not len(self.replay):
            return
        size = self.config.minibatch_size
        sample, index = self.replay.sample(self.config.updates * size)
        for values in zip(*(value.split(size) for value in sample.values()), strict=True):
            self.learner.step(dict(zip(sample, values, strict=True)))
        if self.config.prioritized:
            with torch.no_grad():
                self.loss(steps := TensorDict(sample, index.shape))
            self.replay.update_priorities(index, steps["td_error"])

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

    def resume_at(self, step: int) -> None:
        """Set the schedules to where they stood after ``step``."""
        self._targets_step = step
        self.explore(step)

    def _saved_parts(self) -> dict[str, Any]:
        return {"targets.": self.loss.targets, "learner.": self.learner, "replay.": self.replay}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the targets, optimiser and replay. The networks themselves are the model's."""
        parts = self._saved_parts().items()
        return {prefix + k: x for prefix, part in parts for k, x in part.state_dict().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for prefix, part in self._saved_parts().items():
            part.load_state_dict(
                {k.removeprefix(prefix): x for k, x in state.items() if k.startswith(prefix)}
            )
