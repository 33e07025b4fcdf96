import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlkit_plugins.functional.returns import discounted_sums, generalized_advantage, n_step_returns


@pytest.mark.parametrize(("terminated", "middle"), [(True, -9.0), (False, 41.0)])
def test_truncation_bootstraps_termination_does_not_and_both_cut_the_trace(terminated, middle):
    done = torch.tensor([[False, True, False]])
    advantage = generalized_advantage(
        reward=torch.ones(1, 3),
        value=torch.tensor([[2.0, 10.0, 4.0]]),
        next_value=torch.tensor([[10.0, 100.0, 8.0]]),
        done=done,
        terminated=done & terminated,
        gamma=0.5,
        lmbda=0.5,
    )
    assert advantage.tolist() == [[4 + 0.25 * middle, middle, 1.0]]


@given(st.integers(1, 4), st.integers(1, 70), st.integers(0, 1000))
def test_discounted_sums_equal_the_plain_recursion(envs, steps, seed):
    torch.manual_seed(seed)
    terms, discount = torch.randn(envs, steps), 0.97 * (torch.rand(envs, steps) > 0.1)
    expected, total = torch.empty_like(terms), 0
    for time in reversed(range(steps)):
        expected[:, time] = total = terms[:, time] + discount[:, time] * total
    torch.testing.assert_close(discounted_sums(terms, discount), expected)


@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 25), st.integers(0, 1000))
def test_n_step_returns_equal_the_sum_written_out(envs, length, steps, seed):
    torch.manual_seed(seed)
    reward, next_value = torch.randn(2, envs, length)
    done = torch.rand(envs, length) < 0.2
    terminated = done & (torch.rand(envs, length) < 0.5)
    expected = torch.zeros(envs, length)
    for env, start in itertools.product(range(envs), range(length)):
        for time in range(start, min(start + steps, length)):
            expected[env, start] += 0.9 ** (time - start) * reward[env, time]
            if done[env, time]:
                break
        if not terminated[env, time]:
            expected[env, start] += 0.9 ** (time - start + 1) * next_value[env, time]
    torch.testing.assert_close(
        n_step_returns(reward, next_value, done, terminated, 0.9, steps), expected
    )
