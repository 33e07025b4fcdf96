import torch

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


def test_a_large_tanh_is_within_its_stated_error():
    trace, x = Trace(lambda data: {"y": data["x"].tanh()}), torch.linspace(-100, 100, 200_001)
    for _ in range(4):
        y = trace({"x": x})["y"]
    assert 0 < (y - x.double().tanh()).abs().max() < 2e-7 and not y.equal(x.tanh())


def test_an_input_may_have_any_strides():
    trace, x = Trace(lambda data: {"y": data["x"].reshape(-1)}), torch.arange(12).view(4, 3)
    assert [trace({"x": x[::2]})["y"].tolist() for _ in range(5)] == [[0, 1, 2, 6, 7, 8]] * 5
