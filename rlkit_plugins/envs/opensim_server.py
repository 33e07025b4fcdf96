"""Runs osim-rl's prosthetics task for ``opensim_bridge.py``, in OpenSim's own interpreter.

This script imports nothing of rlkit, and must run on every Python that OpenSim has a build for.
It answers each line of JSON on its input, ``[method, *arguments]``, with one on its output.
"""

import contextlib
import io
import json
import os
import random
import signal
import sys
import traceback
import warnings
from typing import Any

_STEPS = 1000


class Task:
    def load(self, options: dict[str, Any]) -> None:
        import opensim

        opensim.Logger.removeFileSink()
        opensim.Logger.setLevelString("Error")
        # The old gym prints a notice when it is imported.
        with contextlib.redirect_stderr(io.StringIO()):
            from osim.env import ProstheticsEnv
        by_name = opensim.PrescribedController.prescribeControlForActuator

        def by_index(self: Any, index: int, function: Any) -> None:
            # osim-rl passes the actuator's index, and OpenSim 4.6 wants its name.
            actuator = self.getSocket("actuators").getConnecteeAsObject(index)
            by_name(self, actuator.getName(), function)

        opensim.PrescribedController.prescribeControlForActuator = by_index
        with warnings.catch_warnings(action="ignore"):
            self._env = ProstheticsEnv(difficulty=1, **options)

    def reset(self, seed: int) -> list[float]:
        import numpy as np

        # osim-rl draws its target velocities from the global generators.
        random.seed(seed)
        np.random.seed(seed)
        return self._env.reset()

    def step(self, action: list[float]) -> tuple[list[float], float, bool, bool]:
        observation, reward, _, _ = self._env.step(action)
        return observation, reward, bool(self._env.is_done()), self._env.osim_model.istep >= _STEPS


def serve() -> None:
    # Job schedulers signal every process. The main one saves the run, and then stops this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Whatever OpenSim prints must not get among the replies.
    replies, task = os.fdopen(os.dup(1), "w"), Task()
    os.dup2(2, 1)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = {"result": getattr(task, method)(*arguments)}
        except ImportError as error:
            reply = {"unusable": str(error)}
        except Exception:
            reply = {"error": traceback.format_exc().rstrip()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
