"""The one action distribution that TorchRL lacks."""

from torch import Tensor, distributions


class IndependentCategorical(distributions.Independent):
    """Several choices at once. ``logits`` is ``[..., *action, choices]``.

    The action has ``event_dim`` dims. A component with fewer choices has logits of -inf.
    """

    def __init__(self, logits: Tensor, event_dim: int = 1) -> None:
        super().__init__(distributions.Categorical(logits=logits), event_dim)

    @property
    def deterministic_sample(self) -> Tensor:
        return self.mode
