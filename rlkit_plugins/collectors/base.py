"""What our collectors share: all of TorchRL's collector interface but the collecting."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import nn
from torchrl.collectors import BaseCollector
from torchrl.envs import ExplorationType, set_exploration_type

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import as_path

Policy = Callable[[TensorDictBase], TensorDictBase]


class PolicyCollector(BaseCollector):
    """Acts with the caller's own policy, in the caller's process. A subclass writes ``rollout``."""

    init_random_frames = 0  # TorchRL's Trainer reads this.

    def __init__(
        self,
        policy: Policy,
        total_frames: int,
        exploration_type: ExplorationType,
        postproc: Callable[[TensorDictBase], TensorDictBase] | None,
        num_threads: int | None,
    ) -> None:
        super().__init__()
        if isinstance(policy, nn.Module) and not hasattr(policy, "in_keys"):
            raise self._error(
                f"{type(policy).__name__} does not say which keys it reads. "
                'Wrap it: TensorDictModule(policy, ["observation"], ["action"]).'
            )
        if total_frames < 1 and total_frames != -1:
            raise self._error(f"total_frames={total_frames} must be positive or -1.")
        self.policy, self.total_frames = policy, int(total_frames)
        self.exploration_type, self.postproc = exploration_type, postproc
        self._num_threads = num_threads
        self._frames, self._iter = 0, -1
        self._must_reset = True

    def _error(self, message: str) -> UsageError:
        return UsageError(f"{type(self).__name__}: {message}")

    def rollout(self) -> TensorDictBase:
        """Collect one batch."""
        raise NotImplementedError

    @contextmanager
    def _acting(self) -> Iterator[None]:
        with (
            _threads(self._num_threads),
            torch.no_grad(),
            set_exploration_type(self.exploration_type),
        ):
            yield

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

    def _saved_parts(self) -> dict[str, Any]:
        return {"policy_state_dict": self.policy}

    def _stateful_parts(self) -> dict[str, nn.Module]:
        return {name: x for name, x in self._saved_parts().items() if isinstance(x, nn.Module)}


def drop_private_keys(batch: TensorDictBase) -> None:
    """Remove the entries whose names start with an underscore, as TorchRL's collectors do.

    A group of agents that has such a name stays.
    """
    private = [key for key in batch.keys(True) if as_path(key)[-1].startswith("_")]
    if private := [key for key in private if (as_path(key)[-1], "action") not in batch]:
        batch.exclude(*private, inplace=True)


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
