"""Steps envs on several threads, which pays where a simulator lets go of Python's lock."""

import functools
import itertools
import os
import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import gymnasium as gym
import numpy as np

_TRIAL_STEPS = 8
_SECONDS_FOR_A_THREAD = 1.5e-4  # Waking one for less work than this costs more than it saves.


@functools.cache
def _helper(process: int, number: int) -> SimpleQueue:
    """Return a thread's queue of jobs. A forked child has none of its parent's threads.

    A ``ThreadPoolExecutor`` would take as long over each job as a small simulator's step.
    """
    jobs: SimpleQueue = SimpleQueue()

    def serve(envs: Sequence[gym.Env], actions: np.ndarray, answer: SimpleQueue) -> None:
        try:
            answer.put(_step(envs, actions))
        except BaseException as error:
            answer.put(error)

    def serve_all() -> None:
        while True:
            serve(*jobs.get())

    threading.Thread(target=serve_all, name=f"rlkit-env-{number}", daemon=True).start()
    return jobs


def _step(envs: Sequence[gym.Env], actions: np.ndarray) -> list[Any]:
    return [env.step(actions[row]) for row, env in enumerate(envs)]


class ThreadedSteps:
    """Times its first steps, and then uses as many of ``most`` threads as they have work for."""

    def __init__(self, envs: Sequence[gym.Env], most: int) -> None:
        self._envs, self._most = envs, min(most, len(envs))
        self._trials: list[float] = []
        self._shares: list[slice] = []

    def __call__(self, actions: np.ndarray) -> list[Any]:
        if len(self._shares) > 1:
            return self._together(actions)
        if self._shares or self._most == 1:
            return _step(self._envs, actions)
        began = time.perf_counter()
        results = _step(self._envs, actions)
        self._trials.append(time.perf_counter() - began)
        if len(self._trials) == _TRIAL_STEPS:
            count = max(1, min(self._most, int(min(self._trials) / _SECONDS_FOR_A_THREAD)))
            edges = [len(self._envs) * share // count for share in range(count + 1)]
            self._shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        return results

    def _together(self, actions: np.ndarray) -> list[Any]:
        *others, own = self._shares
        answers: list[SimpleQueue] = [SimpleQueue() for _ in others]
        for number, (rows, answer) in enumerate(zip(others, answers, strict=True)):
            _helper(os.getpid(), number).put((self._envs[rows], actions[rows], answer))
        try:
            last = _step(self._envs[own], actions[own])
        finally:
            # Whichever env has failed, none is still stepping once this returns.
            parts = [answer.get() for answer in answers]
        for part in parts:
            if isinstance(part, BaseException):
                raise part
        return [*itertools.chain(*parts), *last]
