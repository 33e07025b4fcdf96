"""Learning while collecting."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from rlkit_plugins.training.learner import Learner


class Overlap[Model: nn.Module]:
    """Holds the learners' traced steps back for a second thread, beside the next collection.

    Give ``start`` to ``Run.batches``. The result does not depend on the threads' timing, since a
    batch is always collected with the weights from before those steps. The steps that are held
    back when a run stops are never made.

    Args:
        enabled: with False the learners are left as they are, and ``acting`` is ``model``.

    Attributes:
        acting: the copy of ``model`` to collect with.
    """

    def __init__(self, model: Model, learners: Sequence[Learner], enabled: bool = True) -> None:
        self._learners = learners if enabled else ()
        self.acting = copy.deepcopy(model).requires_grad_(False) if enabled else model
        self._acting, self._newest = (list(x.state_dict().values()) for x in (self.acting, model))
        # Asking for the thread count is what makes a new thread take on the process's.
        self._thread = ThreadPoolExecutor(1, initializer=torch.get_num_threads)
        for learner in self._learners:
            learner.hold_steps()

    def start(self) -> Callable[[], object]:
        """Begin the steps, and return the call that waits for them."""
        if not self._learners:
            return lambda: None
        for acting, newest in zip(self._acting, self._newest, strict=True):
            acting.copy_(newest)
        return self._thread.submit(self._learn).result

    def _learn(self) -> None:
        for learner in self._learners:
            learner.make_held_steps()
