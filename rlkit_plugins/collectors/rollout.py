"""A collector for envs that step together."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.collectors import BaseCollector
from torchrl.envs import (
    Compose,
    EnvBase,
    ExplorationType,
    InitTracker,
    TransformedEnv,
    set_exploration_type,
)
from torchrl.modules import GRUModule, LSTMModule, RandomPolicy

from rlkit_plugins.collectors.acting import Actor
from rlkit_plugins.collectors.episodes import EpisodeQuota
from rlkit_plugins.collectors.routes import (
    OrdinaryRoute,
    TensorRoute,
    episode_ends,
    fits_tensor_route,
)
from rlkit_plugins.compact import TRAJECTORY_IDS, keep_final_observations
from rlkit_plugins.errors import UsageError
from rlkit_plugins.tensor_level import Key, as_path

Policy = Callable[[TensorDictBase], TensorDictBase]

_NOISE_STEPS = 128  # Drawn at a time where a rollout has no set length.


class RolloutCollector(BaseCollector):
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

    init_random_frames = 0  # TorchRL's Trainer reads this.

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
        super().__init__()
        env = env if isinstance(env, EnvBase) else env()
        self.policy = policy = RandomPolicy(env.full_action_spec) if policy is None else policy
        if isinstance(policy, nn.Module) and not hasattr(policy, "in_keys"):
            raise UsageError(
                f"RolloutCollector: {type(policy).__name__} does not say which keys it reads. "
                'Wrap it: TensorDictModule(policy, ["observation"], ["action"]).'
            )
        self.env = env = _with_recurrent_state(env, policy)
        envs = env.batch_size.numel()
        if (frames_per_batch is None) == (episodes_per_batch is None):
            raise UsageError(
                "RolloutCollector: give either frames_per_batch or episodes_per_batch."
            )
        if episodes_per_batch is not None and (episodes_per_batch < 1 or compact):
            raise UsageError(
                f"RolloutCollector: episodes_per_batch={episodes_per_batch} must be positive, and "
                "cannot be combined with compact=True."
            )
        if frames_per_batch is not None and (frames_per_batch < 1 or frames_per_batch % envs):
            raise UsageError(
                f"RolloutCollector: frames_per_batch={frames_per_batch} must be a positive "
                f"multiple of the number of envs, {envs}."
            )
        if total_frames < 1 and total_frames != -1:
            raise UsageError(
                f"RolloutCollector: total_frames={total_frames} must be positive or -1."
            )
        if compact and (env.ndim != 1 or "done" not in env.done_keys):
            raise UsageError("RolloutCollector: compact=True needs an env with one batch dim.")
        self.frames_per_batch = self.requested_frames_per_batch = frames_per_batch
        self.episodes_per_batch = episodes_per_batch
        self.total_frames = int(total_frames)
        self.exploration_type, self.postproc = exploration_type, postproc
        self._steps = None if frames_per_batch is None else int(frames_per_batch) // envs
        self._compact, self._num_threads = compact, num_threads
        self._must_reset = True
        self._frames, self._iter = 0, -1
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

    def iterator(self) -> Iterator[TensorDictBase]:
        while self.total_frames < 0 or self._frames < self.total_frames:
            if self.pre_collect_hook is not None:
                self.pre_collect_hook()
            batch = self.rollout()
            if self.postproc is not None:
                batch = self.postproc(batch)
            if self.post_collect_hook is not None:
                self.post_collect_hook(batch)
            yield batch

    def rollout(self) -> TensorDictBase:
        """Collect one batch."""
        if self._must_reset:
            self.reset()
        self._iter += 1
        envs, quota = self.env.batch_size.numel(), None
        if self.episodes_per_batch is not None:
            quota = EpisodeQuota(self.episodes_per_batch, envs, self._iter)
        with (
            _threads(self._num_threads),
            torch.no_grad(),
            set_exploration_type(self.exploration_type),
        ):
            self._actor.begin()
            batch, next_at = self._route.rollout(
                self._steps, None if quota is None else quota.is_met_after
            )
        private = [key for key in batch.keys(True) if as_path(key)[-1].startswith("_")]
        if private:
            batch.exclude(*private, inplace=True)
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

    def update_policy_weights_(self, policy_or_weights: Any = None, **kwargs: Any) -> None:
        """Copy in a module's or mapping's weights. The policy's own updates need no call."""
        given = (policy_or_weights, kwargs.get("weights"), kwargs.get("policy"))
        weights = next((item for item in given if item is not None), None)
        if isinstance(weights, nn.Module):
            weights = weights.state_dict()
        elif isinstance(weights, TensorDictBase):
            weights = weights.flatten_keys(".").to_dict()
        if weights is not None:
            assert isinstance(self.policy, nn.Module)
            self.policy.load_state_dict(weights)

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Seed the env, from its next reset on."""
        return self.env.set_seed(seed, static_seed=static_seed)

    def state_dict(self) -> OrderedDict[str, Any]:
        state = OrderedDict(frames=self._frames, iter=self._iter)
        modules = self._stateful_parts().items()
        return OrderedDict(**state, **{name: module.state_dict() for name, module in modules})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore counters, weights and transforms. Simulators are not saved, so envs reset."""
        self._frames, self._iter = int(state_dict["frames"]), int(state_dict["iter"])
        for name, module in self._stateful_parts().items():
            module.load_state_dict(state_dict[name])
        self._must_reset = True

    def _stateful_parts(self) -> dict[str, nn.Module]:
        parts = {"env_state_dict": self.env, "policy_state_dict": self.policy}
        return {name: part for name, part in parts.items() if isinstance(part, nn.Module)}

    def shutdown(
        self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True
    ) -> None:
        if close_env and not self.env.is_closed:
            self.env.close(raise_if_closed=False)


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
