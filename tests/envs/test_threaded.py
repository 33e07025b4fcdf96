import threading

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlkit_plugins.envs import make_env, threaded
from tests.counting import Counting


@pytest.fixture(autouse=True)
def any_work_is_enough(monkeypatch):
    monkeypatch.setattr(threaded, "_SECONDS_FOR_A_THREAD", 1e-12)


@pytest.mark.parametrize("threads", [2, 3, 9])
def test_threads_give_the_very_steps_and_resets_of_one(threads):
    batches = []
    for count in (1, threads):
        env = make_env("Hopper-v5", 5, step_threads=count)
        env.set_seed(0)
        torch.manual_seed(0)
        batches.append(env.rollout(60, break_when_any_done=False))
    assert batches[0]["next", "done"].any()
    assert torch.equal(*(batch["next", "observation"] for batch in batches))
    assert (batches[0] == batches[1]).all()


@pytest.mark.parametrize("row", [0, 2])
def test_an_envs_error_is_raised_from_any_thread(row):
    envs = [Counting(99) for _ in range(3)]
    for env in envs:
        env.reset()
    step, actions = threaded.ThreadedSteps(envs, 3), np.zeros(3, np.int64)
    for _ in range(10):
        step(actions)
    envs[row].step = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        step(actions)


def test_a_users_wrapper_stays_on_the_callers_thread():
    seen = set()

    def note(env):
        return gym.wrappers.TransformReward(env, lambda x: seen.add(threading.get_ident()) or x)

    make_env("Hopper-v5", 4, wrappers=[note]).rollout(20, break_when_any_done=False)
    assert seen == {threading.get_ident()}
