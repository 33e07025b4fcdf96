"""Actor-critic policies."""

from collections.abc import Sequence

from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import TensorSpec
from torchrl.modules import ProbabilisticActor

from rlkit_plugins.keys import Key, as_path
from rlkit_plugins.modules.heads import action_head
from rlkit_plugins.modules.networks import orthogonal


class ActorCritic(nn.Module):
    """Puts an action head and a value head on one shared trunk, or on a trunk each.

    Args:
        trunk: maps the observations named by ``in_keys`` to ``[..., features]``.
        features: the width of a trunk's output.
        action_spec: one env's action. Each discrete or binary component gets a softmax, and each
            float a Gaussian whose deviation starts at ``exp(log_std)``.
        critic_trunk: the critic's own trunk. By default it shares ``trunk``.
        critic: with False there is no value head, and the attribute ``critic`` is None.
        scale_actions: a Gaussian starts in the middle of its bounds, and its mean and deviation
            are learned in units of half their distance.

    Attributes:
        actor: a stock ``ProbabilisticActor``, for losses.
        critic: writes ``"state_value"``, for losses and value estimators.
        policy: for collectors. It writes the action and its log-probability, and the value too
            where the shared trunk makes that nearly free. TorchRL's own ``GAE`` rejects such a
            batch, so collect with ``actor`` for that.
    """

    actor: ProbabilisticActor
    critic: TensorDictSequential | None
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
        critic: bool = True,
        scale_actions: bool = True,
    ) -> None:
        super().__init__()
        self.trunk, self.critic_trunk = trunk, critic_trunk
        self.action_head, parameters, distribution = action_head(
            features, action_spec, log_std, scale_actions
        )

        # An observation may well be called "loc" or "hidden".
        taken = {as_path(key)[0] for key in in_keys}
        keys = {
            name: f"policy_{name}" if name in taken else name for name in ("hidden", *parameters)
        }
        hidden = [keys.pop("hidden")]
        body = TensorDictModule(trunk, list(in_keys), hidden)
        head = TensorDictModule(self.action_head, hidden, list(keys.values()))
        actor = ProbabilisticActor(
            TensorDictSequential(body, head), in_keys=keys, return_log_prob=True, **distribution
        )
        acting, kept = [actor], ["action", actor.log_prob_keys[0]]
        valuing = None
        if critic:
            self.value_head = orthogonal(nn.Linear(features, 1), gain=1.0)
            value = TensorDictModule(self.value_head, hidden, ["state_value"])
            if critic_trunk is None:
                acting, kept = [*acting, value], [*kept, "state_value"]
            else:
                body = TensorDictModule(critic_trunk, list(in_keys), hidden)
            valuing = TensorDictSequential(body, value, selected_out_keys=["state_value"])
        # These are views of the layers above. Left unregistered, they add nothing to state_dict.
        vars(self).update(
            actor=actor,
            critic=valuing,
            policy=TensorDictSequential(*acting, selected_out_keys=kept),
        )
