"""Independent random streams from one seed."""

import numpy as np


def derive_seeds(count: int, *entropy: int) -> list[int]:
    """Return ``count`` unrelated 31-bit seeds.

    ``seed + i`` would make runs with neighbouring seeds share all but one of their env streams.
    """
    # The length goes first because SeedSequence ignores trailing zeros.
    sequence = np.random.SeedSequence([len(entropy), *entropy])
    return [int(word) >> 1 for word in sequence.generate_state(count)]
