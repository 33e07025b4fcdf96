"""Replay on the training device."""

from rlkit_plugins.replay.n_step import NStepTransitions
from rlkit_plugins.replay.ring import RingBuffer

__all__ = ["NStepTransitions", "RingBuffer"]
