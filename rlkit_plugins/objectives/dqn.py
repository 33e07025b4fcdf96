"""Q-learning for any number of agent groups."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.modules import QValueModule
from torchrl.objectives import LossModule

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional import losses
from rlkit_plugins.functional.q_values import best_action, team_reward, value_of
from rlkit_plugins.keys import (
    ACTION_MASK,
    ACTIVE,
    STEPS_TO_NEXT,
    TEAM_ACTIVE,
    TEAM_REWARD,
    Key,
    in_next,
)
from rlkit_plugins.lowering import flatten_modules, lower
from rlkit_plugins.tensor_level import Tensors

_PRIORITY, _WEIGHT, _REAL = "td_error", "priority_weight", ("collector", "mask")


class _GroupValues(nn.Module):
    """One group's network and mixer, as plain calls."""

    def __init__(self, group: str, network: Any, mixer: Any | None) -> None:
        super().__init__()
        self.group, self.network, self.mixer = group, network, mixer
        modules = [m for m in flatten_modules(network) if not isinstance(m, QValueModule)]
        if (group, "action_value") not in [key for m in modules for key in m.out_keys]:
            raise UsageError(f"The network of {group!r} must write {(group, 'action_value')}.")
        self._stages = [lower(module) for module in modules]
        self._mixing = [] if mixer is None else [lower(m) for m in flatten_modules(mixer)]
        self.state_keys = [] if mixer is None else list(mixer.in_keys[1:])
        self.network_keys = [key for key in network.in_keys if key != (group, ACTION_MASK)]

    def action_values(self, inputs: Tensors, batch_size: torch.Size) -> Tensor:
        data = dict(inputs)
        for stage in self._stages:
            stage(data, batch_size)
        return data[self.group, "action_value"]

    def mix(self, chosen: Tensor, inputs: Tensors, batch_size: torch.Size) -> Tensor:
        """Return the team's value, ``[..., 1, 1]``, from its agents', ``[..., agents, 1]``."""
        assert self.mixer is not None
        data = {**inputs, self.mixer.in_keys[0]: chosen}
        for stage in self._mixing:
            stage(data, batch_size)
        return data[self.mixer.out_keys[-1]].unsqueeze(-1)


class MultiAgentDQNLoss(LossModule):
    """Returns ``loss_GROUP`` and the mean chosen value ``value_GROUP`` for each group.

    Without a mixer a group's loss is that of TorchRL's ``DQNLoss``, and with one ``QMixerLoss``'s.
    ``SoftUpdate`` and ``HardUpdate`` move the targets. ``forward`` writes each step's mean squared
    error into the batch as ``"td_error"``, and weighs the steps by any ``"priority_weight"``.

    A group's reward and ``terminated`` are its own if it has them, and else those at the root; a
    mixer learns from its active agents' mean reward. Optional keys:

    - ``(group, "action_mask")``: the best next action is chosen among the legal ones.
    - ``(group, "mask")``: an agent that is not active has no error, no value and no next value.
    - ``"steps_to_next_obs"``: the next value is discounted that many times, for n-step returns.

    Args:
        networks: for each group, a module that writes ``(group, "action_value")``, of shape
            ``[..., agents, actions]``. A ``QValueModule`` at its end is skipped.
        mixers: for some groups, a module that reads the chosen values, ``[..., agents, 1]``, and
            then any state, and writes the team's value.
        double_dqn: the network picks the next action, and its target values it.
        loss_function: ``"l2"``, ``"smooth_l1"`` (Huber) or ``"l1"``.
    """

    def __init__(
        self,
        networks: Mapping[str, TensorDictModuleBase],
        mixers: Mapping[str, TensorDictModuleBase | None] | None = None,
        *,
        gamma: float = 0.99,
        double_dqn: bool = False,
        loss_function: str = "l2",
    ) -> None:
        super().__init__()
        mixers = mixers or {}
        if not networks or not set(mixers) <= set(networks):
            raise UsageError(
                f"There are mixers for {list(mixers)}, and networks for {list(networks)}."
            )
        if loss_function not in losses.DISTANCES or not 0 <= gamma <= 1:
            raise UsageError(
                f"loss_function={loss_function!r} must be one of {list(losses.DISTANCES)}, and "
                f"gamma={gamma} between 0 and 1."
            )
        self.discount, self.double_dqn, self.loss_function = gamma, double_dqn, loss_function
        online = [_GroupValues(g, network, mixers.get(g)) for g, network in networks.items()]
        targets = [_GroupValues(x.group, *copy.deepcopy((x.network, x.mixer))) for x in online]
        self._pairs = list(zip(online, targets, strict=True))
        self.online, self.targets = (
            nn.ModuleList(online),
            nn.ModuleList(targets).requires_grad_(False),
        )
        # TorchRL's updaters look for a child of this name, and then read the properties below.
        self._modules["target_value_params"] = nn.Module()
        self._has_update_associated["value"] = False

    @property
    def value_params(self) -> TensorDict:
        return _by_position(self.online)

    @property
    def target_value_params(self) -> TensorDict:
        return _by_position(self.targets)

    @property
    def tensor_in_keys(self) -> list[Key]:
        """The keys that it reads if they are there, which are all that a replay buffer needs."""
        keys: list[Key] = [
            STEPS_TO_NEXT,
            _WEIGHT,
            _REAL,
            ("next", "reward"),
            ("next", "terminated"),
        ]
        for values, _ in self._pairs:
            group = values.group
            both = [*values.network_keys, *values.state_keys, (group, ACTIVE)]
            mixed = () if values.mixer is None else (TEAM_REWARD, TEAM_ACTIVE)
            after = [(group, name) for name in ("reward", "terminated", ACTION_MASK, *mixed)]
            keys += [*both, (group, "action"), *map(in_next, both + after)]
        return list(dict.fromkeys(keys))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        found = {key: tensordict.get(key, None) for key in self.tensor_in_keys}
        data = {key: value for key, value in found.items() if value is not None}
        results, errors = self._compute(data)
        priorities = torch.cat([error.flatten(tensordict.ndim).square() for error in errors], -1)
        tensordict.set(_PRIORITY, priorities.mean(-1, keepdim=True))
        return torchrl_private.as_tensordict(results)

    def forward_tensors(self, data: Tensors) -> Tensors:
        return self._compute(data)[0]

    def _compute(self, data: Tensors) -> tuple[Tensors, list[Tensor]]:
        results: Tensors = {}
        errors = []
        for online, target in self._pairs:
            group = online.group
            chosen, active = self._chosen_values(data, online)
            with torch.no_grad():
                goal = self._targets(data, online, target, active)
            if online.mixer is not None and active is not None:
                active = active.any(-2, keepdim=True)
            weights = [x for x in (active, data.get(_REAL), data.get(_WEIGHT)) if x is not None]
            error = losses.value_error(chosen, goal, self.loss_function)
            results[f"loss_{group}"] = _weighted_mean(error, weights)
            results[f"value_{group}"] = _weighted_mean(chosen.detach(), weights)
            errors.append(_only(active, chosen.detach() - goal))
        return results, errors

    def _chosen_values(self, data: Tensors, online: _GroupValues) -> tuple[Tensor, Tensor | None]:
        group = online.group
        inputs = {key: _need(data, key) for key in online.network_keys + online.state_keys}
        action = _need(data, (group, "action"))
        values = online.action_values(inputs, _batch_size(data, online))
        if action.shape == values.shape:
            action = action.long().argmax(-1)
        if action.shape != values.shape[:-1]:
            raise UsageError(
                f"The actions of {group!r} have shape {list(action.shape)}, but its values have "
                f"{list(values.shape)}."
            )
        chosen = value_of(values, action.long())
        active = data.get((group, ACTIVE))
        active = None if active is None else active.reshape(chosen.shape)
        if online.mixer is not None:
            chosen = online.mix(_only(active, chosen), inputs, values.shape[:-2])
        return chosen, active

    def _targets(
        self, data: Tensors, online: _GroupValues, target: _GroupValues, active: Tensor | None
    ) -> Tensor:
        group, batch_size = online.group, _batch_size(data, online)
        after = {key: _need(data, in_next(key)) for key in online.network_keys + online.state_keys}
        values, legal = (
            target.action_values(after, batch_size),
            data.get(("next", group, ACTION_MASK)),
        )
        judge = online.action_values(after, batch_size) if self.double_dqn else values
        best = value_of(values, best_action(judge, legal))
        reward, ended = (
            _group_or_root(data, group, name, best) for name in ("reward", "terminated")
        )
        goes_on = ~ended
        stays = data.get(("next", group, ACTIVE))
        if online.mixer is not None:
            stays = data.get(("next", group, TEAM_ACTIVE), stays)
        if stays is not None:
            goes_on = goes_on & stays.reshape(best.shape)
        if legal is not None:
            goes_on = goes_on & legal.any(-1, keepdim=True)
        best = _only(goes_on, best)
        if online.mixer is not None:
            best = _only(goes_on.any(-2, keepdim=True), target.mix(best, after, batch_size))
            summed = data.get(("next", group, TEAM_REWARD))
            reward = team_reward(reward, active) if summed is None else summed[..., :1, :]
        steps = data.get(STEPS_TO_NEXT)
        return reward + best * (
            self.discount if steps is None else self.discount ** _spread(steps, best)
        )


def _by_position(modules: nn.Module) -> TensorDict:
    return TensorDict({str(index): value for index, value in enumerate(modules.parameters())})


def _need(data: Tensors, key: Key) -> Tensor:
    if key not in data:
        raise KeyError(f"MultiAgentDQNLoss needs {key!r} in the batch.")
    return data[key]


def _batch_size(data: Tensors, values: _GroupValues) -> torch.Size:
    """Return the batch dims in front of the agents', which the end flags have too."""
    own = data.get(("next", values.group, "terminated"))
    return _need(data, ("next", "terminated")).shape[:-1] if own is None else own.shape[:-2]


def _group_or_root(data: Tensors, group: str, name: str, like: Tensor) -> Tensor:
    """Return the next step's entry for each agent, shaped ``like``."""
    own = data.get(("next", group, name))
    value = _need(data, ("next", name)).unsqueeze(-2) if own is None else own
    if value.shape != (like.shape if own is not None else (*like.shape[:-2], 1, 1)):
        raise UsageError(
            f"The {name} of {group!r} has shape {list(value.shape)}, which does not fit its "
            f"values, of shape {list(like.shape)}."
        )
    return value.expand_as(like)


def _only(mask: Tensor | None, values: Tensor) -> Tensor:
    return values if mask is None else values.where(mask, 0)


def _spread(values: Tensor, like: Tensor) -> Tensor:
    """Give ``values``, which has the leading dims of ``like``, as many dims as that."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def _weighted_mean(values: Tensor, weights: list[Tensor]) -> Tensor:
    if not weights:
        return values.mean()
    weight = torch.ones_like(values)
    for factor in weights:
        weight = weight * _spread(factor, values)
    return (_only(weight > 0, values) * weight).sum() / weight.sum().clamp_min(1e-30)
