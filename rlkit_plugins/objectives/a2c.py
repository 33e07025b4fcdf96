"""The advantage actor-critic loss in one pass."""

from collections.abc import Sequence

from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import A2CLoss

from rlkit_plugins.errors import UsageError
from rlkit_plugins.objectives.policy_gradient import PolicyGradientLoss, check_choices
from rlkit_plugins.tensor_level import Tensors


class FusedA2CLoss(PolicyGradientLoss, A2CLoss):
    """TorchRL's ``A2CLoss``, with one pass over a shared trunk and no host reads.

    The actor's loss is -log p(action) * advantage (Mnih et al. 2016). The arguments, ``set_keys``
    and the outputs are the stock ones, and ``normalize_advantage`` is that of ``FusedPPOLoss``.
    Unlike the stock loss it reports ``"entropy"`` when ``entropy_coeff`` is 0 too. The networks
    are always called as they are, so ``functional`` changes nothing.
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        critic_network: TensorDictModuleBase,
        *,
        entropy_bonus: bool = True,
        samples_mc_entropy: int = 1,
        entropy_coeff: float | None = None,
        critic_coeff: float | None = 1.0,
        loss_critic_type: str = "smooth_l1",
        normalize_advantage: bool = False,
        normalize_advantage_exclude_dims: Sequence[int] = (),
        clip_value: float | None = None,
        reduction: str | None = None,
        functional: bool = False,
    ) -> None:
        check_choices(loss_critic_type, reduction)
        if critic_network is None:
            raise UsageError("FusedA2CLoss needs a critic. FusedPPOLoss can do without one.")
        super().__init__(
            actor_network,
            critic_network,
            samples_mc_entropy=samples_mc_entropy,
            entropy_coeff=entropy_coeff if entropy_coeff is None else float(entropy_coeff),
            critic_coeff=critic_coeff if critic_coeff is None else float(critic_coeff),
            loss_critic_type=loss_critic_type,
            clip_value=clip_value or None,
            reduction=reduction,
            functional=False,
        )
        self.entropy_bonus = entropy_bonus
        self.normalize_advantage = normalize_advantage
        self.normalize_advantage_exclude_dims = tuple(normalize_advantage_exclude_dims)
        self._fuse(actor_network, None if critic_coeff is None else critic_network)

    def _objective(
        self, data: Tensors, log_prob: Tensor, advantage: Tensor, mask: Tensor | None
    ) -> Tensors:
        return {"loss_objective": -self._reduce(log_prob * advantage, mask)}
