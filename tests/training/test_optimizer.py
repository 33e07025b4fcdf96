import copy

import pytest
import torch

from rlkit_plugins.training.optimizer import Optimizer

STOCK = {
    "adam": lambda parameters: torch.optim.Adam(parameters, 0.1, (0.8, 0.9), 1e-3),
    "rmsprop": lambda parameters: torch.optim.RMSprop(parameters, 0.1, 0.7, 1e-3),
}


def parameters_in_every_layout(dtype):
    tensors = [
        torch.randn(3, 4, dtype=dtype),
        torch.randn(4, 3, dtype=dtype).T,
        torch.randn(2, 3, 4, 5, dtype=dtype).contiguous(memory_format=torch.channels_last),
        torch.randn(6, 6, dtype=dtype)[1:, ::2],
        torch.randn((), dtype=dtype),
    ]
    return [torch.nn.Parameter(tensor) for tensor in tensors]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", STOCK)
def test_steps_and_saved_moments_equal_torchs_in_any_memory_layout(kind, dtype):
    ours = parameters_in_every_layout(dtype)
    theirs = copy.deepcopy(ours)
    stock, state = STOCK[kind](theirs), None
    for step in range(6):
        optimizer = Optimizer(ours, 0.1, kind, (0.8, 0.9), 0.7, 1e-3)
        if state is not None:
            optimizer.load_state_dict(state)
        gradients = [torch.randn(x.shape, dtype=dtype) for x in ours]
        for parameter, gradient in zip(theirs, gradients, strict=True):
            parameter.grad = gradient.clone()
        limit = 2.0 if step % 2 else None
        norm = torch.nn.utils.clip_grad_norm_(theirs, limit or 1e9)
        stock.step()
        torch.testing.assert_close(optimizer.take(gradients, limit), norm)
        optimizer.apply()
        state = optimizer.state_dict()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    name = "exp_avg_sq" if kind == "adam" else "square_avg"
    squares = torch.cat([stock.state[x][name].flatten() for x in theirs])
    torch.testing.assert_close(state["square"], squares, atol=1e-6, rtol=1e-5)


def test_mixed_dtypes_and_a_layout_that_changes_later_get_torchs_steps():
    ours = [*parameters_in_every_layout(torch.float32), *parameters_in_every_layout(torch.float64)]
    ours.append(torch.nn.Parameter(torch.randn(2)))
    theirs = copy.deepcopy(ours)
    optimizer, stock = Optimizer(ours, 0.1, "adam", (0.8, 0.9), 0, 1e-3), STOCK["adam"](theirs)
    for _ in range(3):
        ours[0].data, ours[1].data = ours[0].data.T.contiguous().T, ours[1].data.contiguous()
        for parameter in theirs:
            parameter.grad = torch.randn_like(parameter)
        optimizer.take([x.grad for x in theirs], 1.0)
        optimizer.apply()
        optimizer.load_state_dict(optimizer.state_dict())
        torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        stock.step()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
