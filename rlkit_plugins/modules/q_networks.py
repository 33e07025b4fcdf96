"""Action-value networks and exploration for groups of agents."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl.data import Categorical
from torchrl.envs import EnvBase, ExplorationType, exploration_type
from torchrl.modules import QMixer, VDNMixer

from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional.q_values import best_action, epsilon_greedy
from rlkit_plugins.host_arrays import ArrayFunction, array_function
from rlkit_plugins.keys import ACTION_MASK, Key, as_path
from rlkit_plugins.modules.networks import check_sizes

MIXERS = ("none", "vdn", "qmix")


class AgentLinear(nn.Module):
    """A linear layer of its own for each agent of ``[..., agents, inputs]``."""

    def __init__(self, agents: int, inputs: int, outputs: int) -> None:
        super().__init__()
        limit = 1 / math.sqrt(inputs)  # As in nn.Linear.
        self.weight = nn.Parameter(torch.empty(agents, inputs, outputs).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.empty(agents, 1, outputs).uniform_(-limit, limit))

    def forward(self, features: Tensor) -> Tensor:
        by_agent = features.reshape(-1, *features.shape[-2:]).transpose(0, 1)
        result = torch.baddbmm(self.bias, by_agent, self.weight)
        return result.transpose(0, 1).reshape(*features.shape[:-1], -1)


class _Joining(nn.Module):
    """Flattens and joins observations that have ``dims`` feature dims each, for ``network``."""

    def __init__(self, dims: Sequence[int], network: nn.Module) -> None:
        super().__init__()
        self.dims, self.network = list(dims), network

    def join(self, observations: Sequence[Tensor]) -> Tensor:
        parts = [x.flatten(-dims) for x, dims in zip(observations, self.dims, strict=True)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def forward(self, *observations: Tensor) -> Tensor:
        return self.network(self.join(observations))

    def array_function(self, rows: int) -> ArrayFunction | None:
        if self.dims != [1] or (network := array_function(self.network, rows)) is None:
            return None
        # With agents in front, numpy makes one product for each agent, and not for each env.
        return lambda observation: network(observation.swapaxes(0, 1)).swapaxes(0, 1)


class _StateMixing(_Joining):
    """Gives a ``QMixer`` all of the group's observations as the state."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(inputs[0], self.join(inputs[1:]).contiguous())


class EpsilonGreedy(nn.Module):
    """Maps action values, and optionally the legal actions, to an index.

    It explores only under TorchRL's random exploration type, which collectors set.

    Attributes:
        random_envs: the envs, on dim 0, in which every action is then random.
    """

    epsilon: Tensor

    def __init__(self, epsilon: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("epsilon", torch.tensor(float(epsilon)))
        self.random_envs = slice(0)

    def forward(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        if exploration_type() == ExplorationType.RANDOM:
            return epsilon_greedy(
                torch, values, mask, self.epsilon, self._noise(values, values.device)
            )
        return best_action(values, mask)

    def array_function(self, rows: int) -> ArrayFunction:
        if exploration_type() != ExplorationType.RANDOM:
            return lambda values: best_action(values, None)
        epsilon = float(self.epsilon)
        return lambda values: epsilon_greedy(
            np, values, None, epsilon, self._noise(values, "cpu").numpy()
        )

    def _noise(self, values: Tensor | np.ndarray, device: torch.device | str) -> Tensor:
        noise = torch.rand(*values.shape[:-1], values.shape[-1] + 1, device=device)
        if self.random_envs.stop:
            noise[self.random_envs, ..., 0] = -1
        return noise


class GroupQ(nn.Module):
    """The ReLU network, mixer and exploration of one group of an env in TorchRL's group layout.

    Args:
        shared: one set of parameters for all of the group's agents.
        mixer: ``"none"`` for independent learning, ``"vdn"`` or ``"qmix"``.

    Attributes:
        network: writes ``(group, "action_value")``, for ``MultiAgentDQNLoss``.
        mixer: for that loss too, or None.
        exploration: its ``epsilon`` is a tensor; ``fill_`` it to follow a schedule.
    """

    def __init__(
        self,
        env: EnvBase,
        group: str,
        hidden: Sequence[int] = (64, 64),
        *,
        shared: bool = True,
        mixer: str = "none",
        mixer_width: int = 32,
    ) -> None:
        super().__init__()
        action = env.full_action_spec_unbatched[group, "action"]
        if type(action) is not Categorical or action.ndim != 1:
            raise UsageError(f"Q-learning needs one discrete action for each agent of {group!r}.")
        if mixer not in MIXERS:
            raise UsageError(f"mixer={mixer!r} must be one of {list(MIXERS)}.")
        specs = env.observation_spec_unbatched
        keys: list[Key] = [
            k for k in env.observation_keys if as_path(k)[:2] == (group, "observation")
        ]
        dims = [specs[key].ndim - 1 for key in keys]
        agents, inputs = action.shape[0], sum(specs[key].shape[1:].numel() for key in keys)
        layers: list[nn.Module] = []
        check_sizes([inputs, *hidden, action.n], 1 if shared else agents)
        for sizes in pairwise([inputs, *hidden, action.n]):
            layers += [nn.Linear(*sizes) if shared else AgentLinear(agents, *sizes), nn.ReLU()]
        values, chosen = (group, "action_value"), (group, "chosen_action_value")
        self.network = TensorDictModule(_Joining(dims, nn.Sequential(*layers[:-1])), keys, [values])
        self.mixer: TensorDictModule | None = None
        if mixer == "vdn":
            self.mixer = TensorDictModule(
                VDNMixer(agents, "cpu"), [chosen], ["chosen_action_value"]
            )
        elif mixer == "qmix":
            mixing = _StateMixing(dims, QMixer((agents, inputs), mixer_width, agents, "cpu"))
            self.mixer = TensorDictModule(mixing, [chosen, *keys], ["chosen_action_value"])
        self.exploration = EpsilonGreedy()
        self.group = group
        self._choice_keys = [values, *[k for k in [(group, ACTION_MASK)] if k in specs.keys(True)]]

    def acting(self, exploration: nn.Module | None = None) -> list[TensorDictModule]:
        """Return the modules that write the group's action, with its own ``exploration`` or not."""
        choose = exploration or self.exploration
        return [self.network, TensorDictModule(choose, self._choice_keys, [(self.group, "action")])]


class MultiAgentQ(nn.Module):
    """Holds a ``GroupQ`` for each group. ``policy`` acts for all of them."""

    policy: TensorDictSequential

    def __init__(self, groups: Sequence[GroupQ]) -> None:
        super().__init__()
        # Saved by name, so that weights reach their own group whatever the order. A module's name
        # cannot hold a dot or be one of ModuleDict's attributes.
        self.members = nn.ModuleDict({f"group_{x.group}".replace(".", "_"): x for x in groups})
        self.groups: Mapping[str, GroupQ] = {member.group: member for member in groups}
        acting = [module for member in groups for module in member.acting()]
        actions = [(group, "action") for group in self.groups]
        # A view of the modules above. Left unregistered, it adds nothing to state_dict.
        vars(self)["policy"] = TensorDictSequential(*acting, selected_out_keys=actions)
