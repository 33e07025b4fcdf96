"""The global random generators, as arrays for a checkpoint."""

import random
from typing import Any

import numpy as np
import torch
from torch import Tensor


class RandomState:
    """TorchRL's ``GlobalRNGState`` holds Python objects, and one from a GPU fails on a CPU."""

    def __init__(self, device: str) -> None:
        self._gpu = None if device == "cpu" else device

    def state_dict(self) -> dict[str, Tensor]:
        legacy: Any = np.random.get_state()
        state = {
            "python": torch.tensor(random.getstate()[1]),
            "numpy": torch.tensor([*legacy[1].tolist(), legacy[2]]),
            "torch": torch.get_rng_state(),
        }
        return state | ({"cuda": torch.cuda.get_rng_state(self._gpu)} if self._gpu else {})

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        random.setstate((random.Random.VERSION, tuple(state["python"].tolist()), None))
        *words, position = state["numpy"].tolist()
        np.random.set_state(("MT19937", np.array(words, np.uint32), position, 0, 0.0))
        torch.set_rng_state(state["torch"])
        if self._gpu and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"], self._gpu)
