"""A TorchRL env over any VMAS scenario."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded

from rlkit_plugins.envs.tensor_env import TensorLevelEnv
from rlkit_plugins.envs.vmas.actions import KINDS, GroupActions, action_shape
from rlkit_plugins.envs.vmas.drawing import draw_world, visible_reach
from rlkit_plugins.envs.vmas.groups import checked_groups, default_groups
from rlkit_plugins.envs.vmas.physics import FastPhysics, Uncovered
from rlkit_plugins.envs.vmas.scenarios import make_scenario, make_world, overrides
from rlkit_plugins.envs.vmas.trial import compare_with_vmas
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import ACTION_MASK, ACTIVE
from rlkit_plugins.seeding import RandomStream
from rlkit_plugins.tensor_level import Tensors

Path = tuple[str, ...]
logger = logging.getLogger(__name__)


class FastVmasEnv(TensorLevelEnv):
    """Runs a scenario's own code, with faster action decoding and, where it can, faster physics.

    Each group has ``observation``, ``action`` and ``reward`` of shape ``[envs, agents, ...]``, and
    any ``info``. The info entries ``action_mask`` and ``mask`` (which agents are active) move up
    into the group.

    Args:
        scenario: a bundled scenario's name, ``module:Class``, a class or an instance.
        max_steps: the time limit, which truncates.
        groups: each group's name and its agents' names. By default, agents are together if their
            names differ only in a final number and they are alike.
        actions: ``"grid"`` is VMAS's discrete space, ``"axes"`` is staying or pushing along one
            axis, and ``"continuous"`` takes floats and clips them to their range.
        movement_rate: multiplies every movement.
        physics: ``"vmas"`` forces VMAS's own.
        compile_physics, cuda_graph: how to run the fast step.
        options: passed to the scenario's ``make_world``.

    Attributes:
        physics: ``"fast"`` or ``"vmas"``, whichever is in use.
        group_map: the names of each group's agents, in the order of its agent dim.
    """

    def __init__(
        self,
        scenario: Any,
        num_envs: int = 1,
        *,
        max_steps: int | None = None,
        groups: Mapping[str, Sequence[str]] | None = None,
        actions: str = "grid",
        movement_rate: float = 1.0,
        physics: str = "auto",
        compile_physics: bool = False,
        cuda_graph: bool = True,
        seed: int | None = None,
        device: torch.device | str | None = None,
        **options: Any,
    ) -> None:
        if num_envs < 1 or (max_steps is not None and max_steps < 1) or not 0 < movement_rate <= 1:
            raise UsageError(
                f"FastVmasEnv: num_envs={num_envs} and max_steps={max_steps} must be positive, and "
                f"movement_rate={movement_rate} above 0 and at most 1."
            )
        if actions not in KINDS or physics not in ("auto", "vmas"):
            raise UsageError(
                f"FastVmasEnv: actions={actions!r} must be one of {list(KINDS)}, and "
                f'physics={physics!r} must be "auto" or "vmas".'
            )
        super().__init__(num_envs, device)
        self.scenario, self.max_steps = make_scenario(scenario), max_steps
        self._name = scenario if isinstance(scenario, str) else type(self.scenario).__name__
        self._world_device: torch.device = self.device
        self._stream = RandomStream(self.device, seed)
        self._steps = torch.zeros(num_envs, 1, dtype=torch.int64, device=self.device)
        self._visible_reach = 0.0
        self._can_end = overrides(self.scenario, "done")
        with self._stream, torch.no_grad():
            self.world = make_world(self.scenario, num_envs, self.device, options)
            self._agents = self.world.policy_agents
            self.scenario.env_reset_world_at(None)
            self._make_groups(groups, actions, movement_rate)
            self._fast: FastPhysics | None = None
            if physics == "auto":
                try:
                    compare_with_vmas(self.scenario)
                    self._fast = FastPhysics(
                        self.world, compile=compile_physics, cuda_graph=cuda_graph
                    )
                except Uncovered as reason:
                    self._fall_back(reason)
        # The trial has drawn numbers, and which physics runs must not change what a seed gives.
        self._set_seed(seed)

    @property
    def physics(self) -> str:
        return "vmas" if self._fast is None else "fast"

    def agents_of(self, group: str) -> list[Any]:
        """Return VMAS's own objects for a group's agents."""
        return [self._agents[index] for index in self._members[group]]

    def _fall_back(self, reason: Uncovered) -> None:
        logger.warning("%s runs on VMAS's own, slower physics: %s.", self._name, reason)
        self._fast = None

    def _make_groups(self, groups: Any, kind: str, movement_rate: float) -> None:
        names = [agent.name for agent in self._agents]
        if not names or len(set(names)) != len(names):
            raise UsageError(f"{self._name} needs agents with distinct names, but has {names}.")
        seen = dict(zip(names, self._observe_each(), strict=True))
        shapes = {
            agent.name: (
                action_shape(agent, self.world, kind),
                *((path, x.shape) for path, x in seen[agent.name].items() if path[0] != "info"),
            )
            for agent in self._agents
        }
        kinds = {agent.name: (agent.adversary, shapes[agent.name]) for agent in self._agents}
        self.group_map = default_groups(kinds) if groups is None else checked_groups(groups, shapes)
        logger.info("%s has the groups %s", self._name, self.group_map)
        self._members = {g: [names.index(n) for n in team] for g, team in self.group_map.items()}
        self.group_actions, self._paths = {}, {}
        observations, actions, rewards = {}, {}, {}
        for group, team in self.group_map.items():
            agents = self.agents_of(group)
            self.group_actions[group] = GroupActions(agents, self.world, kind, movement_rate)
            # An info that only some of a group's agents have cannot be stacked.
            self._paths[group] = [
                path
                for path, value in seen[team[0]].items()
                if all(path in seen[n] and seen[n][path].shape == value.shape for n in team)
            ]
            specs = {path: _spec(seen[team[0]][path]) for path in self._paths[group]}
            observations[group] = Composite(specs).expand(len(team))
            actions[group] = Composite(action=self.group_actions[group].spec, shape=(len(team),))
            rewards[group] = Composite(reward=Unbounded((1,))).expand(len(team))
        self._declare(observations, actions, rewards)

    def _observe_each(self) -> list[dict[Path, Tensor]]:
        """Ask for all observations and then all infos, in the order that scenarios rely on."""
        scenario, agents = self.scenario, self._agents
        seen = [dict(_entries(scenario.observation(agent), ("observation",))) for agent in agents]
        for agent, entries in zip(agents, seen, strict=True):
            for name, value in scenario.info(agent).items():
                if name == ACTION_MASK or (name == ACTIVE and value.numel() == self.num_envs):
                    entries[(name,)] = value.to(torch.bool, copy=True).reshape(
                        value.shape if name == ACTION_MASK else -1
                    )
                else:
                    entries.update(_entries(value, ("info", name)))
        return seen

    def _observe(self) -> Tensors:
        seen = self._observe_each()
        return {
            (group, *path): torch.stack([seen[index][path] for index in members], 1)
            for group, members in self._members.items()
            for path in self._paths[group]
        }

    def _set_seed(self, seed: int | None) -> None:
        self._stream.seed(seed)

    @torch.no_grad()
    def reset_tensors(self, rows: Tensor | None = None) -> Tensors:
        scenario, rows = self.scenario, rows if rows is None else rows.to(self._world_device)
        with self._stream:
            if rows is None or len(rows) == self.num_envs:
                scenario.env_reset_world_at(None)
                self._steps = torch.zeros_like(self._steps)
            else:
                self._reset_some(rows)
                self._steps = self._steps.index_fill(0, rows, 0)
            first = self._observe()
        for decoder in self.group_actions.values():
            decoder.read_scales()
        return self._handed_over(first if rows is None else {k: x[rows] for k, x in first.items()})

    def _handed_over(self, data: Tensors) -> Tensors:
        """The world stays where it was built, even if ``to`` moves the env."""
        device = self.device
        return data if device == self._world_device else {k: x.to(device) for k, x in data.items()}

    def _reset_some(self, rows: Tensor) -> None:
        scenario = self.scenario
        if (
            self._fast is not None
            and not overrides(scenario, "env_reset_world_at")
            and all(
                type(agent.dynamics).__module__.startswith("vmas.") for agent in self.world.agents
            )
        ):
            # Zeroing the state takes a pass over every env, so all rows share one.
            self.world.reset(rows)
            reset = scenario.reset_world_at
        else:
            reset = scenario.env_reset_world_at
        for row in rows.tolist():
            reset(row)

    @torch.no_grad()
    def step_tensors(self, data: Tensors) -> Tensors:
        scenario = self.scenario
        with self._stream:
            for group, decoder in self.group_actions.items():
                decoder.apply(data[group, "action"].to(self._world_device))
            for agent in self.world.agents:
                scenario.env_process_action(agent)
            scenario.pre_step()
            self._step_world()
            scenario.post_step()
            # A scenario may hand out one tensor twice, and change it in between.
            rewards = [
                scenario.reward(agent).to(torch.float32, copy=True) for agent in self._agents
            ]
            outcome = self._observe()
            ended = scenario.done() if self._can_end else None
        for group, members in self._members.items():
            stacked = torch.stack([rewards[index] for index in members], 1)
            outcome[group, "reward"] = stacked.view(self.num_envs, len(members), 1)
        self._steps = self._steps + 1
        truncated = self._steps >= (self.max_steps or torch.iinfo(torch.int64).max)
        terminated = torch.zeros_like(truncated) if ended is None else ended.reshape(-1, 1) != 0
        outcome["terminated"], outcome["truncated"] = terminated, truncated
        outcome["done"] = terminated | truncated
        if self._viewer is not None:
            self._viewer.show(self.render)
        return self._handed_over(outcome)

    def _step_world(self) -> None:
        if self._fast is not None:
            try:
                return self._fast.step()
            except Uncovered as reason:
                self._fall_back(reason)
        self.world.step()

    def render(self) -> np.ndarray:
        """Draw the first env. Where there are no walls, the view widens to keep all in sight."""
        self._visible_reach = max(self._visible_reach, visible_reach(self.world))
        return draw_world(self.world, self._visible_reach)


def _entries(value: Any, path: Path) -> Iterator[tuple[Path, Tensor]]:
    """Yield float32 copies of the tensors in nested dicts, each with at least one feature dim."""
    if isinstance(value, Tensor):
        copy = value.to(torch.float32, copy=True)
        yield path, copy if copy.ndim > 1 else copy.unsqueeze(-1)
    else:
        for name, part in value.items():
            yield from _entries(part, (*path, name))


def _spec(value: Tensor) -> Categorical | Unbounded:
    shape = value.shape[1:]
    return (
        Categorical(2, shape, dtype=torch.bool) if value.dtype == torch.bool else Unbounded(shape)
    )
