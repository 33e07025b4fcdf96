import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit_plugins.tracing import Trace


def test_every_call_runs_once_on_its_own_inputs_and_keeps_its_result():
    total = torch.zeros(())

    def add(data):
        total.add_(data["a"].sum() - data["b"].sum() + 1)
        return {"total": total.clone()}

    trace, one = Trace(add), torch.ones(2)
    # While it records, both inputs are the same tensor.
    results = [trace({"a": one if n < 3 else one * n, "b": one})["total"] for n in range(5)]
    assert [float(result) for result in results] == [1, 2, 3, 8, 15]


def assert_replays_as_eager(function, draw):
    trace = Trace(function)
    for _ in range(5):
        data = draw()
        torch.testing.assert_close(trace(data), function(data), equal_nan=True)
    assert trace.is_ready


@pytest.mark.parametrize("rows", [768, 1000, 4096])
def test_a_tall_narrow_layer_replays_as_eager(rows):
    layer = torch.nn.Linear(64, 9).requires_grad_(False)
    assert_replays_as_eager(lambda x: {"y": layer(x["x"])}, lambda: {"x": torch.randn(rows, 64)})


def test_tanh_is_within_rounding():
    trace, x = Trace(lambda data: {"y": data["x"].tanh()}), torch.linspace(-100, 100, 200_001)
    for _ in range(4):
        y = trace({"x": x})["y"]
    assert (y - x.double().tanh()).abs().max() < 2e-7


# Each takes two square matrices and gives a third, so they can be chained in any order.
STEPS = [
    lambda a, b: a + b.T,
    lambda a, b: torch.sub(a, b, alpha=0.5),
    lambda a, b: 1 - a * b[0],
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: (a @ b).tanh(),
    lambda a, b: torch.addmm(b[:, 0], a.T, b).clamp(-1, 1),
    lambda a, b: a.where(a < b, -b),
    lambda a, b: a.relu() + (b >= 0.1),
    lambda a, b: a.log_softmax(-1).exp().clamp_min(0.1).log(),
    lambda a, b: a.mean().expand_as(b),
    lambda a, b: a.mean(0) + b.sum(1, keepdim=True) / len(b),
    lambda a, b: a.clone().mul_(0.5).unsqueeze_(0).add_(b)[0],
    lambda a, b: torch.cat(a.split([1, len(a) - 1])[::-1]),
    lambda a, b: b * torch.std_mean(a, 0)[1],
    lambda a, b: a.gather(1, torch.arange(len(a)).flip(0).expand_as(b)),
    lambda a, b: (a.double() * b).to(a.dtype) + torch.ones_like(b),
    lambda a, b: a.T.detach(),
    lambda a, b: a.tanh() ** 2 + b**1 + a.tanh() ** 3,
    lambda a, b: sum(torch.std_mean(a, (0, 1), keepdim=True)) * b.tanh(),
    lambda a, b: torch.std_mean(a.T, correction=0)[0] + torch.linalg.vector_norm(b[:, 0]) + a,
    lambda a, b: torch.nn.functional.mse_loss(a.tanh(), b.T.tanh(), reduction="none"),
    lambda a, b: a.clamp(b.min(), b.mean()) + (a < b).to(a.dtype),
    lambda a, b: torch.stack([a, b.T], -1).sum(-1) + torch.stack([a[0, 0], b[0, 0]]).sum(0),
    lambda a, b: a.clone().copy_(b[0]).add_(2) + (a.detach().round().argmax(-1) > 0),
]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0), st.integers(0)), max_size=10),
    st.sampled_from([(3, torch.float32), (3, torch.float64), (200, torch.float64)]),
)
def test_any_chain_of_operations_and_its_gradient_replay_as_they_run(steps, form):
    size, dtype = form
    weight = torch.randn(size, size, dtype=dtype, requires_grad=True)

    def chain(data):
        values = [data["x"], weight * 1]
        for step, first, second in steps:
            values.append(step(values[first % len(values)], values[second % len(values)]))
        (gradient,) = torch.autograd.grad((values[-1] * weight).sum(), weight)
        return {"last": values[-1].detach(), "gradient": gradient}

    torch.manual_seed(0)
    assert_replays_as_eager(chain, lambda: {"x": torch.randn(size, size, dtype=dtype)})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
def test_types_are_promoted_and_nan_passes_as_in_torch(dtype):
    def edges(data):
        x = data["x"]
        return {"a": (x - 1) / 0, "b": x > 0.5, "c": (x / x).clamp_min(1), "d": x * 200, "e": x / 2}

    assert_replays_as_eager(edges, lambda: {"x": torch.randint(3, (9,)).to(dtype)})


def test_a_parameter_is_followed_to_new_memory():
    layer, x = torch.nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    trace, results = Trace(lambda data: {"y": layer(data["x"]).detach()}), []
    for value in range(6):
        layer.weight.data = torch.full((1, 1), float(value))
        results.append(trace({"x": x})["y"].item())
    assert results == list(range(6))


def test_each_replay_draws_the_noise_that_an_eager_call_would():
    def noisy(data):
        return {"y": data["x"] + torch.randn(3) + torch.empty(3).exponential_()}

    def draws(function):
        torch.manual_seed(0)
        return [function({"x": torch.zeros(3)})["y"].tolist() for _ in range(5)]

    assert draws(Trace(noisy)) == draws(noisy)


def test_an_input_may_have_any_strides():
    trace, x = Trace(lambda data: {"y": data["x"].reshape(-1)}), torch.arange(12).view(4, 3)
    assert [trace({"x": x[::2]})["y"].tolist() for _ in range(5)] == [[0, 1, 2, 6, 7, 8]] * 5
