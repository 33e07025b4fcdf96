"""All that a run's checkpoint holds, and the ways of loading one."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn
from torchrl.envs import TransformedEnv

from rlkit_plugins.errors import UsageError
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.checkpoints import (
    load_checkpoint,
    parts_in,
    read_metadata,
    save_checkpoint,
)
from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.counters import Counters
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.log import Log, Milestones
from rlkit_plugins.training.multi_agent.team import Team
from rlkit_plugins.training.plain import plain_config
from rlkit_plugins.training.random_state import RandomState
from rlkit_plugins.training.saved_config import differences
from rlkit_plugins.training.scores import groups_of
from rlkit_plugins.training.transform_state import TransformState

_SHAPES_WHAT_IS_SEEN = r"env\.(?!num_envs|reward_|normalize_reward)"


def _file_name(group: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", lambda found: f"-{ord(found[0]):x}-", group)


class RunState:
    """Simulators are not part of it: a resumed run starts new episodes, on seeds of their own."""

    def __init__(
        self,
        config: RunConfig,
        model: nn.Module,
        env: TransformedEnv,
        learner: Learner | Sequence[Team],
        acting: nn.Module | None,
    ) -> None:
        self._config, self._env = config, env
        self._teams = [] if isinstance(learner, Learner) else list(learner)
        self._parts: dict[str, Any] = {"model": model, "transforms": TransformState(env)}
        self._parts |= {f"team_{_file_name(team.group)}": team for team in self._teams}
        if not self._teams:
            self._parts["learner"] = learner
        if acting is not None and acting is not model:
            self._parts["acting"] = acting
        self._random = RandomState(config.device)
        self.counters = Counters()
        self.log, self.milestones = Log(groups_of(env)), Milestones(config.milestones)

    @property
    def env_seed(self) -> int:
        """The seed of the episodes that follow a resume."""
        return derive_seeds(1, self._config.seed, self.counters.step)[0]

    def save(self, score: float | None) -> Path:
        progress = {
            "counters": asdict(self.counters),
            "log": self.log.state(),
            "milestones": self.milestones.steps,
        }
        run_dir, step, config = (
            Path(self._config.run_dir),
            self.counters.step,
            plain_config(self._config),
        )
        parts = {**self._parts, "random": self._random}
        return save_checkpoint(run_dir, step, config, progress, score, **parts)

    def start_from(self, checkpoint: str) -> None:
        """Take another run's policy, and nothing else."""
        parts = {name: self._parts[name] for name in ("model", "transforms")}
        saved = load_checkpoint(checkpoint, **parts)["config"]
        if "acting" in self._parts:
            self._parts["acting"].load_state_dict(parts["model"].state_dict())
        for team in self._teams:
            team.copy_to_targets()
        # Weights of the right shapes can still belong to another function.
        wanted = self._config.network_options(plain_config(self._config))
        for name, old in self._config.network_options(saved).items():
            if wanted.get(name, old) != old:
                raise UsageError(f"{checkpoint} has {name}={old}, and this run {wanted[name]}.")
        if found := differences(self._config, saved, _SHAPES_WHAT_IS_SEEN):
            print(f"init_from was trained on another env: {'; '.join(found)}.")

    def restore(self, checkpoint: Path) -> bool:
        """Go on from this run's own checkpoint. Returns whether the run's length has changed."""
        metadata = read_metadata(checkpoint)
        progress, saved = metadata["progress"], metadata["config"]
        self.counters = Counters(**progress["counters"])
        self.log.restore(progress["log"])
        self.milestones.steps = progress["milestones"]
        # TorchRL seeds torch along with an env, so this comes before the generators are loaded.
        self._env.set_seed(self.env_seed)
        random = {"random": self._random} if "random" in parts_in(checkpoint) else {}
        load_checkpoint(checkpoint, **self._parts, **random)
        for team in self._teams:
            team.resume_at(self.counters.step)
        before = saved["total_steps"], saved.get("total_batches")
        return before != (self._config.total_steps, self._config.total_batches)
