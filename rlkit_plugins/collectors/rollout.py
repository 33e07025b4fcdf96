"""A collector for envs that step together."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import (
    Compose,
    EnvBase,
    ExplorationType,
    InitTracker,
    TransformedEnv,
)
from torchrl.modules import GRUModule, LSTMModule, RandomPolicy

from rlkit_plugins.collectors.acting import Actor
from rlkit_plugins.collectors.base import Policy, PolicyCollector, drop_private_keys
from rlkit_plugins.collectors.episodes import EpisodeQuota
from rlkit_plugins.collectors.routes import (
    OrdinaryRoute,
    TensorRoute,
    episode_ends,
    fits_tensor_route,
)
from rlkit_plugins.compact import keep_final_observations
from rlkit_plugins.keys import TRAJECTORY_IDS, Key

_NOISE_STEPS = 128  # Drawn at a time where a rollout has no set length.


class RolloutCollector(PolicyCollector):
    """Stands in for TorchRL's ``Collector``, and yields the same ``[envs, time]`` batches.

    It acts with ``policy`` itself, not a copy, so it always uses the newest weights. A batch never
    changes after it is handed out.

    Args:
        env: any ``EnvBase``, or a function that makes one.
        policy: any TensorDict module or function. It runs where its parameters are. With None,
            actions are random.
        frames_per_batch: steps in a batch, over all envs. It must be a multiple of their number.
        episodes_per_batch: instead, yield this many whole episodes, joined along one time dim.
            Each env gives a fixed number of them, all played with the current weights. What an
            env plays while it waits for the others is dropped, and does not count as frames.
        total_frames: stop once this many steps are collected; -1 never stops.
        storing_device: where batches are put. The policy's device by default.
        postproc: applied to each batch.
        compact: keep final observations apart instead of repeating every observation under
            ``"next"``. ``GAE`` reads such a batch, and ``expand_batch`` restores the full one.
        cuda_graph: act through a CUDA graph, if the policy is on a GPU and needs no TensorDict.
        num_threads: torch's thread count while collecting. It is restored after each batch.

    Attributes:
        route: ``"tensor"`` if the env is stepped at the tensor level, or else ``"ordinary"``.
    """

    def __init__(
        self,
        env: EnvBase | Callable[[], EnvBase],
        policy: Policy | None = None,
        *,
        frames_per_batch: int | None = None,
        episodes_per_batch: int | None = None,
        total_frames: int = -1,
        exploration_type: ExplorationType = ExplorationType.RANDOM,
        storing_device: torch.device | str | None = None,
        postproc: Callable[[TensorDictBase], TensorDictBase] | None = None,
        compact: bool = False,
        cuda_graph: bool = False,
        num_threads: int | None = None,
    ) -> None:
        env = env if isinstance(env, EnvBase) else env()
        policy = RandomPolicy(env.full_action_spec) if policy is None else policy
        super().__init__(policy, total_frames, exploration_type, postproc, num_threads)
        self.env = env = _with_recurrent_state(env, policy)
        envs = env.batch_size.numel()
        if (frames_per_batch is None) == (episodes_per_batch is None):
            raise self._error("give either frames_per_batch or episodes_per_batch.")
        if episodes_per_batch is not None and (episodes_per_batch < 1 or compact):
            raise self._error(
                f"episodes_per_batch={episodes_per_batch} must be positive, and "
                "cannot be combined with compact=True."
            )
        if frames_per_batch is not None and (frames_per_batch < 1 or frames_per_batch % envs):
            raise self._error(
                f"frames_per_batch={frames_per_batch} must be a positive "
                f"multiple of the number of envs, {envs}."
            )
        if compact and (env.ndim != 1 or "done" not in env.done_keys):
            raise self._error("compact=True needs an env with one batch dim.")
        self.frames_per_batch = self.requested_frames_per_batch = frames_per_batch
        self.episodes_per_batch = episodes_per_batch
        self._steps = None if frames_per_batch is None else int(frames_per_batch) // envs
        self._compact = compact
        self._trajectories: Tensor | None = None

        self._actor = actor = Actor(
            policy, env, exploration_type, self._steps or _NOISE_STEPS, cuda_graph
        )
        device = actor.device if storing_device is None else torch.device(storing_device)
        route = TensorRoute if fits_tensor_route(env, actor) else OrdinaryRoute
        self._route = route(env, actor, device, _compact_keys(env, actor) if compact else [])
        self.route = self._route.name

    def reset(self) -> None:
        """Start a new episode in every env."""
        with torch.no_grad():
            self._route.reset()
        start = 0 if self._trajectories is None else self._trajectories.max() + 1
        self._trajectories = torch.arange(self.env.batch_size.numel()) + start
        self._must_reset = False

    def rollout(self) -> TensorDictBase:
        """Collect one batch."""
        if self._must_reset:
            self.reset()
        self._iter += 1
        envs, quota = self.env.batch_size.numel(), None
        if self.episodes_per_batch is not None:
            quota = EpisodeQuota(self.episodes_per_batch, envs, self._iter)
        with self._acting():
            self._actor.begin()
            batch, next_at = self._route.rollout(
                self._steps, None if quota is None else quota.is_met_after
            )
        drop_private_keys(batch)
        ends = episode_ends(self.env, batch["next"]).reshape(envs, -1).cpu()
        batch.set(TRAJECTORY_IDS, self._trajectory_ids(ends.T).reshape(batch.batch_size))
        if quota is not None:
            batch = batch.reshape(-1)[quota.chosen_steps(ends)]
            # An episode under way would be played partly with old weights, and is likely long.
            self._must_reset = not ends[:, -1].all()
        if self._compact:
            keep_final_observations(batch, next_at)
        self._frames += batch.numel()
        return batch.refine_names(..., "time")

    def _trajectory_ids(self, ends: Tensor) -> Tensor:
        """Number episodes as TorchRL does: in the order they start, and then by env.

        ``ends`` is ``[time, envs]``, and the result ``[envs, time]``.
        """
        assert self._trajectories is not None
        started = ends.flatten().cumsum(0).view_as(ends) + self._trajectories.max()
        ids = torch.cat([self._trajectories[None], started * ends]).cummax(0).values
        self._trajectories = ids[-1]
        return ids[:-1].T.contiguous()

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Seed the env, from its next reset on."""
        return self.env.set_seed(seed, static_seed=static_seed)

    def _saved_parts(self) -> dict[str, Any]:
        return {"env_state_dict": self.env, **super()._saved_parts()}

    def shutdown(
        self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True
    ) -> None:
        if close_env and not self.env.is_closed:
            self.env.close(raise_if_closed=False)


def _with_recurrent_state(env: EnvBase, policy: Any) -> EnvBase:
    """Add the transforms that a stock recurrent policy needs and the env lacks."""
    if "is_init" not in getattr(policy, "in_keys", ()):
        return env
    given = set(env.observation_keys)
    needed = [] if "is_init" in given else [InitTracker()]
    for module in policy.modules():
        if isinstance(module, GRUModule | LSTMModule):
            primer = module.make_tensordict_primer()
            needed += [] if set(primer.primers.keys(True, True)) <= given else [primer]
    return TransformedEnv(env, Compose(*needed), auto_unwrap=False) if needed else env


def _compact_keys(env: EnvBase, actor: Actor) -> list[Key]:
    """Return the observations that the policy reads. The small others, such as flags, stay."""
    return [key for key in env.observation_keys if key in actor.in_keys]
