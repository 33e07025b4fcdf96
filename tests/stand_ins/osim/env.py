"""osim-rl's interface over a walker that falls at its fifth step.

It reports its process, a draw from each global generator, and the action. A file named ``fault``
in the working folder makes the next step of any one walker fail as it says.
"""

import ctypes
import os
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class ProstheticsEnv:
    def __init__(self, difficulty, visualize, integrator_accuracy):
        print("Chatter on the standard output")
        Path(f"{os.getpid()}.pid").touch()
        self.osim_model, self.falls = SimpleNamespace(istep=0), integrator_accuracy != 1

    def reset(self):
        self.osim_model.istep = 0
        return [os.getpid(), random.random(), np.random.random(), *[0] * 157]

    def step(self, action):
        self.osim_model.istep += 1
        if self.osim_model.istep == 3:
            self.fail_if_told()
        return [*action, *[0] * 141], np.float64(self.osim_model.istep), False, {}

    def is_done(self):
        return self.falls and self.osim_model.istep == 5

    def fail_if_told(self):
        try:
            fault = Path("fault").rename(f"{os.getpid()}.fault").read_text()
        except FileNotFoundError:
            return
        if fault == "raise":
            raise RuntimeError("the integrator diverged")
        if fault == "hang":
            ctypes.PyDLL(None).sleep(600)  # With Python's lock, as OpenSim would.
        os._exit(3)
