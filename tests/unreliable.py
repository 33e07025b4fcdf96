"""Slow and failing envs that keep a journal. Workers import this, so it imports no torch."""

import ctypes
import json
import multiprocessing
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


def fail(fault):
    if fault == "raise":
        raise ZeroDivisionError("the knee bent backwards")
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        ctypes.PyDLL(None).sleep(600)  # It keeps the GIL, as a simulator's own code does.


class Journaled(gym.Env):
    """Observes (name, life, episode, step, last action), and pays the step's number.

    Its file gets a line for each life and for each step that returns. In the first ``lives``
    lives, ``fault`` strikes at that life's call number ``at`` of ``where``.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float32)
    action_space = gym.spaces.Discrete(1000)

    def __init__(
        self, folder, name=0, length=5, delay=0.0, fault=None, at=0, where="step", lives=2
    ):
        self.path, self.name, self.length, self.delay = Path(folder, f"{name}"), name, length, delay
        self.life = sum("pid" in line for line in journal(folder, name))
        self.write(pid=os.getpid())
        self.fault = fault if self.life < lives else None
        self.left, self.where, self.episode = at, where, -1
        self.strike("start")

    def write(self, **line):
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def strike(self, where):
        self.left -= where == self.where
        if where != self.where or self.left:
            return None
        fail(self.fault)
        return self.fault

    def observe(self, action, fault):
        last = np.nan if fault == "nan" else action
        return np.array([self.name, self.life, self.episode, self.time, last], np.float32)

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(-1, self.strike("reset")), {}

    def step(self, action):
        assert self.time < self.length, "stepped past the end of an episode"
        time.sleep(self.delay * random.expovariate(1))
        fault, self.time = self.strike("step"), self.time + 1
        if fault is None:
            self.write(step=[self.name, self.life, self.episode, self.time, int(action)])
        reward, ended = np.inf if fault == "inf" else self.time, self.time == self.length
        odd = self.name % 2 == 1
        return self.observe(action, fault), reward, ended and not odd, ended and odd, {}

    def close(self):
        self.write(closed=True)


def journal(folder, name, kind=None):
    path = Path(folder, f"{name}")
    lines = [json.loads(x) for x in path.read_text().split("\n")[:-1]] if path.exists() else []
    return lines if kind is None else [line[kind] for line in lines if kind in line]


class HangsWithAChild(Journaled):
    def step(self, action):
        self.write(pid=subprocess.Popen(["sleep", "600"]).pid)
        fail("hang")


class Unreliable(gym.Wrapper):
    """Waits ``delay`` on average, and has the ``fault`` at step ``at`` of each life."""

    def __init__(self, env, delay=0.0, fault=None, at=0):
        super().__init__(env)
        self.delay, self.fault, self.left = delay, fault, at

    def step(self, action):
        self.left -= 1
        if not self.left:
            fail(self.fault)
        time.sleep(self.delay * random.expovariate(1))
        return self.env.step(action)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class WithAnEngine(Journaled):
    """Restarts a forked process at each reset."""

    engine = None

    def reset(self, **options):
        if self.engine is not None:
            self.engine.terminate()
            self.engine.join()
        self.engine = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        self.engine.start()
        time.sleep(0.05)
        return super().reset(**options)
