import copy
import threading

import pytest
import torch

from rlkit_plugins.training import Learner, Overlap
from tests.objectives.test_ppo import off_policy_batch
from tests.training.test_learner import learner_for


def assert_equal(model, expected):
    torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)


def test_held_steps_run_in_another_thread_one_round_after_the_acting_copy(monkeypatch):
    threads, update = set(), Learner._update_with
    monkeypatch.setattr(
        Learner, "_update_with", lambda *x: threads.add(threading.get_ident()) or update(*x)
    )
    model, batch = off_policy_batch()
    plain = copy.deepcopy(model)
    learners = learner_for(model, trace=True), learner_for(plain, trace=True)
    overlap = Overlap(model, learners[:1])
    for round in range(4):
        before = copy.deepcopy(plain.state_dict())
        for learner in learners:
            torch.manual_seed(round)
            for minibatch in learner.minibatches(batch, 24):
                learner.step(minibatch)
        overlap.start()()
        assert_equal(model, plain.state_dict())
        # The first round's two steps are the ones that make the trace.
        assert_equal(overlap.acting, before if round else plain.state_dict())
        assert learners[0].read_stats() == pytest.approx(learners[1].read_stats(), abs=1e-6)
    assert len(threads) == 2


def test_a_step_that_cannot_be_held_does_not_overtake_those_that_are():
    model, batch = off_policy_batch()
    plain = copy.deepcopy(model)
    learners = learner_for(model, trace=True), learner_for(plain, trace=True)
    Overlap(model, learners[:1])
    for learner in learners:
        for steps in [batch] * 5 + [batch[:2]]:
            learner.step(steps)
    assert_equal(model, plain.state_dict())


def test_an_error_in_the_thread_is_raised_by_the_wait(monkeypatch):
    model, _ = off_policy_batch()
    monkeypatch.setattr(Learner, "make_held_steps", lambda _: 1 / 0)
    wait = Overlap(model, [learner_for(model)]).start()
    with pytest.raises(ZeroDivisionError):
        wait()
