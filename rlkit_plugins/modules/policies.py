"""Actor-critic policies."""

from collections.abc import Sequence

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl.data import Bounded, Categorical, TensorSpec, Unbounded
from torchrl.modules import IndependentNormal, ProbabilisticActor

from rlkit_plugins.errors import UsageError
from rlkit_plugins.host_arrays import ArrayFunction, array_function
from rlkit_plugins.modules.networks import orthogonal
from rlkit_plugins.tensor_level import Key, as_path


class GaussianHead(nn.Module):
    """A linear mean, and a learned deviation that does not depend on the observation."""

    def __init__(self, features: int, actions: int, log_std: float) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, actions), gain=0.01)
        self.log_std = nn.Parameter(torch.full((actions,), log_std))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.mean(features)
        return loc, self.log_std.exp().expand_as(loc)

    def array_function(self, rows: int) -> ArrayFunction | None:
        if (mean := array_function(self.mean, rows)) is None:
            return None
        scale = self.log_std.exp().expand(rows, -1).numpy(force=True)
        return lambda features: (mean(features), scale)


class ActorCritic(nn.Module):
    """Puts an action head and a value head on one shared trunk, or on a trunk each.

    Args:
        trunk: maps the observations named by ``in_keys`` to ``[..., features]``.
        features: the width of a trunk's output.
        action_spec: one env's action. A ``Categorical`` gets a softmax, and a float vector a
            diagonal Gaussian whose deviation starts at ``exp(log_std)``.
        critic_trunk: the critic's own trunk. By default it shares ``trunk``.

    Attributes:
        actor: a stock ``ProbabilisticActor``, for losses.
        critic: writes ``"state_value"``, for losses and value estimators.
        policy: for collectors. It writes the action and its log-probability, and the value too
            where the shared trunk makes that nearly free. TorchRL's own ``GAE`` rejects such a
            batch, so collect with ``actor`` for that.
    """

    actor: ProbabilisticActor
    critic: TensorDictSequential
    policy: TensorDictSequential

    def __init__(
        self,
        trunk: nn.Module,
        features: int,
        action_spec: TensorSpec,
        *,
        critic_trunk: nn.Module | None = None,
        in_keys: Sequence[Key] = ("observation",),
        log_std: float = 0.0,
    ) -> None:
        super().__init__()
        self.trunk, self.critic_trunk = trunk, critic_trunk
        self.action_head, parameters, distribution = _action_head(features, action_spec, log_std)
        self.value_head = orthogonal(nn.Linear(features, 1), gain=1.0)

        # An observation may well be called "loc" or "hidden".
        taken = {as_path(key)[0] for key in in_keys}
        keys = {
            name: f"policy_{name}" if name in taken else name for name in ("hidden", *parameters)
        }
        hidden = [keys.pop("hidden")]
        body = TensorDictModule(trunk, list(in_keys), hidden)
        head = TensorDictModule(self.action_head, hidden, list(keys.values()))
        value = TensorDictModule(self.value_head, hidden, ["state_value"])
        actor = ProbabilisticActor(
            TensorDictSequential(body, head),
            in_keys=keys,
            distribution_class=distribution,
            return_log_prob=True,
        )
        acting, kept = [actor], ["action", actor.log_prob_keys[0]]
        if critic_trunk is None:
            acting, kept = [*acting, value], [*kept, "state_value"]
        else:
            body = TensorDictModule(critic_trunk, list(in_keys), hidden)
        # These are views of the layers above. Left unregistered, they add nothing to state_dict.
        vars(self).update(
            actor=actor,
            critic=TensorDictSequential(body, value, selected_out_keys=["state_value"]),
            policy=TensorDictSequential(*acting, selected_out_keys=kept),
        )


def _action_head(
    features: int, spec: TensorSpec, log_std: float
) -> tuple[nn.Module, list[str], type]:
    if type(spec) is Categorical and not spec.shape:
        head = orthogonal(nn.Linear(features, spec.n), gain=0.01)
        return head, ["logits"], torch.distributions.Categorical
    if isinstance(spec, Bounded | Unbounded) and spec.dtype.is_floating_point and spec.ndim == 1:
        return GaussianHead(features, spec.shape[0], log_std), ["loc", "scale"], IndependentNormal
    raise UsageError(
        f"ActorCritic takes one Discrete action or a float vector, not {type(spec).__name__} of "
        f"shape {list(spec.shape)}. For a batched env, pass env.action_spec_unbatched."
    )
