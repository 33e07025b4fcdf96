"""One matrix that every transform passes, against the answers in ``references``."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from tensordict import TensorDict, unravel_key
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer

from rlkit_plugins import transforms as T
from rlkit_plugins.keys import in_next
from rlkit_plugins.tensor_level import leaves
from tests.counting import NoHostReads, roll
from tests.transforms import references as R
from tests.transforms.ticking import LAYOUTS, Ticking

STEPS = 9


class Case(NamedTuple):
    make: Callable
    name: str
    reference: Callable
    tolerance: float = 1e-5

    def keys(self, layout="flat"):
        return [unravel_key((*group, self.name)) for group in LAYOUTS[layout]]

    def build(self, layout="flat", **options):
        return self.make(in_keys=self.keys(layout), **options)


RESIZE = {"size": (5, 6), "crop": (1, 0, 0, 1), "grayscale": True}
CASES = {
    "CropResize": Case(
        partial(T.CropResize, **RESIZE), "pixels", R.stateless(partial(R.pillow, **RESIZE)), 2
    ),
    "FrameStack": Case(partial(T.FrameStack, 3), "frames", R.stacks_of_three),
    "FrameDiff": Case(partial(T.FrameDiff, 3), "frames", R.stateless(R.differences)),
    "NormalizeObservation": Case(T.NormalizeObservation, "observation", R.normalized_observations),
    "ScaleReward": Case(
        partial(T.ScaleReward, 2, 5), "reward", R.stateless(lambda x: np.clip(2 * x, -5, 5))
    ),
    "NormalizeReward": Case(partial(T.NormalizeReward, 0.9), "reward", R.normalized_rewards),
}
layouts = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def test_the_matrix_holds_every_transform():
    assert sorted(CASES) == sorted(T.__all__)


def columns(batch, key):
    """Return ``now`` and ``after`` as ``[envs, time, ...]`` arrays."""
    steps = batch.reshape(-1, batch.shape[-1])
    now = None if key not in steps or "reward" in key else steps[key].numpy(force=True)
    return now, steps[in_next(key)].numpy(force=True)


def ends(batch):
    return batch["next", "done"].reshape(-1, batch.shape[-1]).numpy(force=True)


def assert_close(case, found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None:
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours.astype(float), theirs, 1e-5, case.tolerance)


def assert_follows_reference(case, batch, raw, layout="flat", out_keys=None):
    assert ends(raw).any()
    for key, out_key in zip(case.keys(layout), out_keys or case.keys(layout), strict=True):
        assert_close(case, columns(batch, out_key), case.reference(*columns(raw, key), ends(raw)))
        if case.name == "reward":
            kept = (*in_next(key)[:-1], "raw_reward")
            assert torch.equal(batch[kept].cpu(), raw[in_next(key)])


def check_env(case, make_env, raw, layout="flat"):
    assert_follows_reference(case, roll(env := make_env(), STEPS), raw, layout)
    env.check_env_specs(break_when_any_done="both")
    batch = roll(env, STEPS)
    for key in case.keys(layout):
        specs = env.full_reward_spec if case.name == "reward" else env.observation_spec
        assert all(specs[key].is_in(step) for step in batch[in_next(key)].unbind(env.ndim))
    env.close(raise_if_closed=False)


# In an env


@layouts
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3)], ids=str)
def test_in_an_env_of_any_batch_shape_with_partial_resets(case, layout, shape):
    def make_env():
        return envs.TransformedEnv(Ticking(shape, layout), case.build(layout))

    check_env(case, make_env, roll(Ticking(shape, layout), STEPS), layout)


def batched(kind, makers):
    return kind(
        len(makers), makers, **({"mp_start_method": "fork"} if kind is envs.ParallelEnv else {})
    )


@pytest.mark.parametrize("kind", [envs.SerialEnv, envs.ParallelEnv])
def test_outside_a_batched_env(case, kind):
    def make_env():
        workers = [partial(Ticking, (), "several", first) for first in range(3)]
        return envs.TransformedEnv(batched(kind, workers), case.build("several"))

    check_env(case, make_env, roll(Ticking((3,), "several"), STEPS), "several")


@pytest.mark.parametrize("kind", [envs.SerialEnv, envs.ParallelEnv])
def test_inside_the_workers_of_a_batched_env(case, kind):
    def worker(first):
        return envs.TransformedEnv(Ticking((), "several", first), case.build("several"))

    env = batched(kind, [partial(worker, first) for first in range(2)])
    batch, raw = roll(env, STEPS), roll(Ticking((2,), "several"), STEPS)
    env.check_env_specs(break_when_any_done="both")
    env.close()
    for row in range(2):
        assert_follows_reference(case, batch[row], raw[row], "several")


def test_in_nested_composes_between_stock_transforms(case):
    def make_env():
        inner = envs.Compose(case.build(), envs.InitTracker())
        chain = envs.Compose(envs.StepCounter(3), envs.RewardSum(), inner, envs.DoubleToFloat())
        return envs.TransformedEnv(Ticking((3,)), chain)

    check_env(case, make_env, roll(Ticking((3,)).append_transform(envs.StepCounter(3)), STEPS))


@layouts
def test_under_the_stock_collector_with_out_keys_that_leave_the_input_alone(case, layout):
    out_keys = [unravel_key((*group, "new_" + case.name)) for group in LAYOUTS[layout]]
    env = envs.TransformedEnv(Ticking((3,), layout), case.build(layout, out_keys=out_keys))
    collector = Collector(env, frames_per_batch=3 * STEPS)
    env.base_env.episode.fill_(-1)
    env.transform.load_state_dict(
        {k: v.zero_() for k, v in env.transform.state_dict().items() if k.endswith("count")}, False
    )
    collector.reset()
    batch, raw = next(iter(collector)), roll(Ticking((3,), layout), STEPS)
    for key, out_key in zip(case.keys(layout), out_keys, strict=True):
        assert torch.equal(batch[in_next(key)], raw[in_next(key)])
        expected = case.reference(*columns(raw, key), ends(raw))
        assert_close(case, columns(batch, out_key)[1:], expected[1:])


def test_a_reset_of_one_agent_restarts_that_agent_alone(case):
    (key,) = case.keys("agents")
    raw = roll(Ticking((2,), "agents", first=2), 4)
    mask = torch.zeros(2, 3, 1, dtype=torch.bool)
    mask[1, 2] = True
    outputs = []
    for resets in (False, True):
        transform = case.build("agents")
        transform.transform_output_spec(Ticking((2,), "agents").output_spec)
        transform._reset(None, raw[:, 0].copy())
        for time in range(2):
            transform._step(raw[:, time], raw["next"][:, time].copy())
        if resets:
            transform._reset(TensorDict({("agents", "_reset"): mask}, [2]), raw[:, 0].copy())
        outputs.append(transform._step(raw[:, 2], raw["next"][:, 2].copy())[key])
    others = ~mask.squeeze(-1) & (torch.arange(3) != 2 if case.name == "reward" else True)
    assert torch.equal(outputs[0][others], outputs[1][others])
    if isinstance(transform, T.FrameStack):
        first, newest = raw[key][1, 0, 2], raw[in_next(key)][1, 2, 2]
        assert torch.equal(outputs[1][1, 2], torch.cat([first, first, newest]))
    if isinstance(transform, T.NormalizeReward):
        assert transform.returns[0].values[1, 2] == raw[in_next(key)][1, 2, 2]


# On stored data


def stored_reference(case, raw, key):
    """A normaliser of stored data has counted all of it by the time that it is read."""
    (now, after), done = columns(raw, key), ends(raw)
    if case is CASES["NormalizeObservation"]:
        seen = np.concatenate([now.reshape(-1, *now.shape[2:]), after[done]]).astype(float)
        return [(x - seen.mean(0)) / np.sqrt(seen.var(0) + 1e-8) for x in (now, after)]
    if case is CASES["NormalizeReward"]:
        return None, after / np.sqrt(R.discounted_returns(after, done, 0.9).var((0, 1)) + 1e-8)
    return case.reference(now, after, done)


def collected(layout="flat", shape=(3,)):
    steps = STEPS * torch.Size(shape).numel()
    return next(iter(Collector(Ticking(shape, layout), frames_per_batch=steps)))


def ready(case, raw, layout="flat", **options):
    transform = case.build(layout, **options)
    if hasattr(transform, "update"):
        transform.update(raw)
    return transform


@layouts
def test_in_a_replay_buffer_that_is_written_in_parts_and_sampled_twice(case, layout):
    raw = collected(layout)
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(raw.numel(), ndim=2),
        sampler=SliceSampler(slice_len=2, output_layout="batch_time"),
        transform=envs.Compose(envs.DoubleToFloat(), case.build(layout)),
        batch_size=40,
    )
    for part in raw.split([2, 3, 4], 1):
        buffer.extend(part)
    for sample in (buffer.sample(), buffer.sample()):
        time, env = sample["index"].unbind(-1)
        # One step of lead-in is enough for a stack only where the episode began with it.
        exact = (sample["collector", "traj_ids"] != raw["collector", "traj_ids"][env, time - 1]) | (
            time == 0
        )
        rows = exact[:, 0].numpy() if case is CASES["FrameStack"] else slice(None)
        for key in case.keys(layout):
            expected = [
                x if x is None else x[env, time][rows] for x in stored_reference(case, raw, key)
            ]
            assert len(expected[1])
            assert_close(
                case, [x if x is None else x[rows] for x in columns(sample, key)], expected
            )


@layouts
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)], ids=str)
def test_on_a_batch_of_any_shape(case, layout, shape):
    raw = collected(layout, shape)
    batch = ready(case, raw, layout)(raw.copy())
    for key in case.keys(layout):
        assert_close(case, columns(batch, key), stored_reference(case, raw, key))


def test_on_one_step_and_on_a_bare_tensor_unless_it_needs_a_time_axis(case):
    raw, (key,) = collected(), case.keys()
    transform, expected = ready(case, raw), stored_reference(case, raw, key)[1]
    for call, reference in [
        (lambda: transform(raw[1, 4].copy())[in_next(key)], expected[1, 4]),
        (lambda: nn.Sequential(transform)(raw[in_next(key)]), expected),
    ]:
        if isinstance(transform, T.FrameStack):
            with pytest.raises(ValueError, match='dim named "time"'):
                call()
        else:
            assert_close(case, [call().numpy()], [reference])


def test_as_a_layer_it_leaves_the_input_and_its_own_state_alone_and_passes_gradients(case):
    raw, (key,) = collected(), case.keys()
    inputs = raw["next"].select(key, "done") if case.name == "reward" else raw.select(key, "next")
    transform = ready(case, raw, out_keys=["seen"])
    state, before = pickle.dumps(dict(transform.state_dict())), inputs[key].clone()
    network = TensorDictSequential(transform, TensorDictModule(lambda x: x, ["seen"], ["out"]))
    with envs.set_exploration_type(envs.ExplorationType.RANDOM):
        output = network(inputs)
    expected = stored_reference(case, raw, key)[case.name == "reward"]
    assert_close(case, [output["out"].numpy()], [expected])
    assert torch.equal(output[key], before)
    torch.testing.assert_close(dict(transform.state_dict()), pickle.loads(state))
    inputs[key] = leaf = before.float().requires_grad_()
    inputs = inputs.exclude(in_next(key))
    assert torch.autograd.grad(network(inputs)["out"].sum(), leaf)[0].any()


def test_only_a_missing_input_is_refused(case):
    data = TensorDict(other=torch.ones(2), batch_size=[2], names=["time"])
    with pytest.raises(ValueError, match=f"there is no '{case.name}'"):
        case.build()(data)


# Copies, devices and compilation


def under_way(case, layout="several"):
    """Return a transform in mid-episode, and the outcome of the next step."""
    raw, transform = roll(Ticking((2,), layout, first=2), 4), case.build(layout)
    env = envs.TransformedEnv(Ticking((2,), layout, first=2), transform)
    env.rollout(3)
    return env, transform, raw["next"][:, 3]


def next_outputs(transform, outcome, step=None):
    (step or transform.step_tensors)(data := leaves(outcome))
    return [data[key] for key in transform.out_keys]


def test_a_clone_a_pickle_and_a_loaded_state_each_continue_alone(case):
    _env, transform, outcome = under_way(case)
    loaded = case.build("several")
    loaded.load_state_dict(transform.state_dict())
    copies = [transform.clone(), pickle.loads(pickle.dumps(transform)), loaded]
    expected = next_outputs(transform, outcome)
    for copy in copies:
        torch.testing.assert_close(next_outputs(copy, outcome), expected, atol=0, rtol=0)


def test_loading_keeps_the_tensors_that_a_graph_may_hold(case):
    _env, transform, _ = under_way(case)
    before = list(transform.buffers())
    transform.load_state_dict(under_way(case)[1].state_dict())
    assert all(old is new for old, new in zip(before, transform.buffers(), strict=True))


def test_state_follows_the_transform_to_another_device(case):
    _env, transform, outcome = under_way(case)
    assert all(x.is_meta for x in next_outputs(transform.to("meta"), outcome.to("meta")))


@pytest.mark.cuda
@layouts
def test_an_env_on_a_gpu_and_stored_data_there(case, layout):
    env = envs.TransformedEnv(Ticking((3,), layout), case.build(layout), device="cuda")
    raw = roll(Ticking((3,), layout), STEPS)
    assert_follows_reference(case, batch := roll(env, STEPS), raw, layout)
    assert batch["next", "done"].is_cuda
    raw = collected(layout)
    batch = ready(case, raw, layout).to("cuda")(raw.cuda())
    for key in case.keys(layout):
        assert_close(case, columns(batch, key), stored_reference(case, raw, key))


def test_a_step_reads_nothing_back_to_the_host(case):
    _env, transform, outcome = under_way(case)
    transform, outcome = transform.to("meta"), outcome.to("meta")
    with NoHostReads():
        assert len(next_outputs(transform, outcome)) == 2


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("level", ["tensors", "tensordict"])
def test_a_step_compiles_as_one_graph_and_keeps_its_state_up(case, level):
    _env, transform, outcome = under_way(case)
    twin = transform.clone()
    step = compiled(transform.step_tensors if level == "tensors" else transform._step)
    for _ in range(3):
        if level == "tensors":
            found = next_outputs(transform, outcome, step)
        else:
            result = step(outcome.copy(), outcome.copy())
            found = [result[key] for key in transform.out_keys]
        assert_close(
            case, [x.numpy() for x in found], [x.numpy() for x in next_outputs(twin, outcome)]
        )


def test_forward_compiles_as_one_graph(case):
    raw = collected("several")
    batch = compiled(ready(case, raw, "several"))(raw.copy())
    for key in case.keys("several"):
        assert_close(case, columns(batch, key), stored_reference(case, raw, key))
