"""Runs an actor and a critic together, so that the modules they share run once."""

from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import CompositeDistribution, ProbabilisticTensorDictModule
from torch import Tensor

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key
from rlkit_plugins.lowering import flatten_modules, lower, lower_head
from rlkit_plugins.tensor_level import Tensors


class FusedNetworks:
    """The forward pass that policy-gradient losses need."""

    def __init__(self, actor: Any, critic: Any | None, entropy_samples: int) -> None:
        *actor_modules, self._distribution = flatten_modules(actor)
        if not isinstance(self._distribution, ProbabilisticTensorDictModule):
            raise UsageError("The actor must end in a distribution, as a ProbabilisticActor does.")
        if self._distribution.distribution_class is CompositeDistribution:
            raise UsageError("A CompositeDistribution needs TorchRL's own losses.")
        critic_modules = [] if critic is None else flatten_modules(critic)
        shared = 0
        for ours, theirs in zip(actor_modules, critic_modules, strict=False):
            if ours is not theirs:
                break
            shared += 1
        self._shared = [lower(module) for module in actor_modules[:shared]]
        self._actor = [lower(module) for module in actor_modules[shared:]]
        self._critic = [lower(module) for module in critic_modules[shared:]]
        # A critic that is only a head reads the actor's fresh features, not the stored ones.
        written = {key for module in actor_modules for key in module.out_keys} - {*actor.in_keys}
        self._borrowed = [] if critic is None else [k for k in critic.in_keys if k in written]
        self._head = lower_head(self._distribution)
        self._entropy_samples = entropy_samples
        self.in_keys: list[Key] = [*actor.in_keys, *(() if critic is None else critic.in_keys)]

    def __call__(
        self, data: Tensors, action: Tensor, batch_size: torch.Size
    ) -> tuple[Tensor, Tensor, Tensors]:
        """Return the log-probability of ``action``, the entropy, and the critic's outputs."""
        actor = {key: data[key] for key in self.in_keys if key in data}
        for stage in self._shared:
            stage(actor, batch_size)
        critic = dict(actor)
        for stage in self._actor:
            stage(actor, batch_size)
        critic.update({key: actor[key] for key in self._borrowed})
        for stage in self._critic:
            stage(critic, batch_size)
        if self._head is not None:
            parameters = [actor[key] for key in self._head.parameter_keys]
            return *self._head.family.log_prob_and_entropy(action, *parameters), critic
        distribution = self._distribution.get_dist(TensorDict(actor, batch_size))
        return distribution.log_prob(action), self._entropy(distribution), critic

    def _entropy(self, distribution: torch.distributions.Distribution) -> Tensor:
        if type(distribution).entropy is not torch.distributions.Distribution.entropy:
            try:
                return distribution.entropy()
            except NotImplementedError:
                pass
        draw = distribution.rsample if distribution.has_rsample else distribution.sample
        return -distribution.log_prob(draw((self._entropy_samples,))).mean(0)
