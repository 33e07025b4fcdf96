"""Returns and advantages over ``[envs, time, ...]`` tensors."""

import torch
from torch import Tensor


def discounted_sums(terms: Tensor, discount: Tensor) -> Tensor:
    """Return S[t] = terms[t] + discount[t] * S[t + 1] along dim 1, with S = 0 past the end.

    Each pass doubles the span that is summed, so it takes log2(time) passes and not one a step.
    """
    sums, discount = terms.clone(), discount.expand_as(terms).clone()
    span = 1
    while span < terms.shape[1]:
        sums[:, :-span] += discount[:, :-span] * sums[:, span:]
        discount[:, :-span] = discount[:, :-span] * discount[:, span:]
        span *= 2
    return sums


def generalized_advantage(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    done: Tensor,
    terminated: Tensor,
    gamma: float,
    lmbda: float,
) -> Tensor:
    """Return GAE (Schulman et al. 2016): A[t] = δ[t] + gamma * lmbda * A[t + 1].

    δ[t] = reward[t] + gamma * next_value[t] - value[t]. A ``terminated`` step has no next value,
    and the sum restarts after every ``done`` step, so a time limit bootstraps and cuts the trace.
    """
    error = reward + gamma * torch.where(terminated, 0, next_value) - value
    return discounted_sums(error, (~done).to(error.dtype) * (gamma * lmbda))


def n_step_returns(
    reward: Tensor, next_value: Tensor, done: Tensor, terminated: Tensor, gamma: float, steps: int
) -> Tensor:
    """Return G[t] = sum(gamma^k reward[t + k] for k < m) + gamma^m next_value[t + m - 1].

    m is ``steps``, or fewer where the episode or the batch ends first. A ``terminated`` step has
    no next value.
    """
    returns = one_step = reward + gamma * torch.where(terminated, 0, next_value)
    ends = done.clone()
    ends[:, -1] = True
    if steps >= reward.shape[1]:
        return discounted_sums(
            torch.where(ends, one_step, reward), (~ends).to(reward.dtype) * gamma
        )
    for _ in range(steps - 1):
        returns = torch.where(ends, one_step, reward + gamma * returns.roll(-1, 1))
    return returns
