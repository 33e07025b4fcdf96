"""Independent random streams from one seed."""

import random
from typing import Any

import numpy as np
import torch


def derive_seeds(count: int, *entropy: int) -> list[int]:
    """Return ``count`` unrelated 31-bit seeds.

    ``seed + i`` would make runs with neighbouring seeds share all but one of their env streams.
    """
    # The length goes first because SeedSequence ignores trailing zeros.
    sequence = np.random.SeedSequence([len(entropy), *entropy])
    return [int(word) >> 1 for word in sequence.generate_state(count)]


class RandomStream:
    """Inside ``with stream:``, Python's, numpy's and torch's global generators are this stream's.

    It is for code that we cannot hand a generator to. It is cheap enough to enter at every step.
    """

    def __init__(self, device: torch.device, seed: int | None = None) -> None:
        self._gpu = device if device.type == "cuda" else None
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        """Restart the stream, unpredictably if ``seed`` is None."""
        first, second, third = derive_seeds(
            3, random.SystemRandom().getrandbits(64) if seed is None else seed
        )
        devices = [torch.device("cpu"), *filter(None, [self._gpu])]
        self._states: list[Any] = [
            random.Random(first).getstate(),
            np.random.MT19937(second),
            *(torch.Generator(device).manual_seed(third).get_state() for device in devices),
        ]

    def _swap(self, *_: object) -> None:
        ours = self._states
        # Exchanging numpy's generator is many times quicker than copying its state.
        numpy_state = np.random.get_bit_generator()
        self._states = [random.getstate(), numpy_state, torch.get_rng_state()]
        random.setstate(ours[0])
        np.random.set_bit_generator(ours[1])
        torch.set_rng_state(ours[2])
        if self._gpu is not None:
            self._states.append(torch.cuda.get_rng_state(self._gpu))
            torch.cuda.set_rng_state(ours[3], self._gpu)

    __enter__ = __exit__ = _swap
