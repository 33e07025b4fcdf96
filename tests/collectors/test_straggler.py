"""Envs keep a journal of what they really did, and the batches are compared with it."""

import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.envs import (
    CatFrames,
    Compose,
    InitTracker,
    RewardSum,
    StepCounter,
    TrajCounter,
    Transform,
    VecNormV2,
)
from torchrl.modules import GRUModule, OrnsteinUhlenbeckProcessModule
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from rlkit_plugins.collectors import RolloutCollector, StragglerCollector
from rlkit_plugins.envs import make_env
from rlkit_plugins.errors import UsageError, WorkerError
from rlkit_plugins.transforms import FrameStack, NormalizeObservation, NormalizeReward
from tests.counting import small_model
from tests.unreliable import Journaled, Unreliable, WithAnEngine, is_running, journal, wait_until

BACKENDS = ["process", pytest.param("ray", marks=pytest.mark.ray)]
LENGTHS = [3, 5, 7, 1000]


@pytest.fixture
def backend():
    return "process"


@pytest.fixture
def where(backend, request):
    address = request.getfixturevalue("cluster").address if backend == "ray" else None
    return {"backend": backend, "address": address}


@pytest.fixture
def start(where):
    started = []

    def start(env_fns, policy=None, **options):
        options = {"frames_per_batch": 16, "fragment_length": 4, **where, **options}
        started.append(StragglerCollector(env_fns, policy, **options))
        return started[-1]

    yield start
    for collector in started:
        collector.shutdown()


def journaled(folder, delays=(0.001, 0.0, 0.002, 0.008), **faults):
    """``faults`` maps a name such as ``env1`` to that env's own options."""
    return [
        partial(Journaled, str(folder), name, length, delay, **faults.get(f"env{name}", {}))
        for name, (length, delay) in enumerate(zip(LENGTHS, delays, strict=False))
    ]


def steps_of(batches, env):
    rows = torch.cat(batches)
    return rows[rows["collector", "env_ids"][:, 0] == env].reshape(-1)


def take(collector, batches):
    return list(itertools.islice(collector, batches))


def assert_matches_journal(steps, folder, name, lost=0):
    """``lost`` lives end with a step whose reply a failing neighbour took with it."""
    seen, after = steps["observation"].long(), steps["next", "observation"].long()
    made = journal(folder, name, "step")
    for life in range(lost):
        last = [step for step in made if step[1] == life][-1]
        made = made if last in after.tolist() else [step for step in made if step is not last]
    assert len(steps) and after.tolist() == made[: len(steps)]
    assert steps["action"].equal(after[:, 4])
    assert (after[:, :4] - seen[:, :4] == torch.tensor([0, 0, 0, 1])).all()
    flags = {key: steps["next", key].flatten() for key in ("done", "terminated", "truncated")}
    ended, cut = after[:, 3] == LENGTHS[name], steps["collector", "cut"].flatten()
    # The last step's successor is not among these, but it is in the journal or has failed.
    next_life = torch.tensor([step[1] for step in made[1 : len(steps) + 1]])
    died = (next_life != after[: len(next_life), 1]) & ~ended[: len(next_life)]
    assert cut[: len(died)].equal(died)
    assert flags["terminated"].equal(ended & (name % 2 == 0))
    assert flags["truncated"].equal(cut | (ended & (name % 2 == 1)))
    assert flags["done"].equal(ended | cut)
    going = ~flags["done"][:-1]
    assert seen[1:][going].equal(after[:-1][going]) and not seen[1:, 3][~going].any()
    assert steps["collector", "traj_ids"].diff().eq(0).equal(going)
    assert steps["collector", "episode_length"].equal(after[:, 3])
    assert steps["collector", "episode_return"].long().equal(after[:, 3] * (after[:, 3] + 1) // 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("envs", "max_lag", "size"), [(1, 2, 16), (2, 1, 16), (1, 4, 4), (2, 3, 48)]
)
def test_every_step_arrives_once_and_in_order_under_random_delays(
    start, tmp_path, envs, max_lag, size
):
    collector = start(
        journaled(tmp_path), envs_per_worker=envs, max_lag=max_lag, frames_per_batch=size
    )
    batches = take(collector, 20)
    for index, batch in enumerate(batches):
        assert batch.shape == (size // 4, 4) and batch.names == [None, "time"]
        lag = index - batch["collector", "policy_version"]
        assert lag.min() >= 0 and lag.max() <= max_lag
    for name in range(4):
        assert_matches_journal(steps_of(batches, name), tmp_path, name)
    assert collector.stats()["dropped_steps"] == 0
    assert collector.stats()["lag_max"] == lag.max()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fault", ["raise", "kill", "hang", "nan", "inf"])
def test_a_failing_worker_is_replaced_and_its_episode_is_cut(start, tmp_path, fault, caplog):
    # Call 5 is the one that a full fragment is held for, and call 7 is inside a fragment.
    faults = {"env1": {"fault": fault, "at": 7, "lives": 1}, "env3": {"fault": fault, "at": 5}}
    collector = start(journaled(tmp_path, **faults), timeout=2 if fault == "hang" else 60)
    batches = take(collector, 25)
    for name, cuts in enumerate([0, 1, 0, 2]):
        assert_matches_journal(steps := steps_of(batches, name), tmp_path, name)
        assert steps["collector", "cut"].sum() == cuts
    assert caplog.text.count("Replacing worker") == 3
    wait_until(lambda: not any(map(is_running, journal(tmp_path, 3, "pid")[:2])))


@pytest.mark.parametrize(("call", "at"), [("start", 1), ("reset", 1), ("reset", 2), ("step", 1)])
def test_a_failure_outside_an_episode_cuts_nothing(start, tmp_path, call, at):
    fault = {"fault": "kill", "where": call, "at": at, "lives": 1}
    steps = steps_of(take(start(journaled(tmp_path, (0, 0), env0=fault)), 12), 0)
    assert_matches_journal(steps, tmp_path, 0)
    assert steps["observation"][-1, 1] == 1 and not steps["collector", "cut"].any()


@pytest.mark.parametrize(("call", "at"), [("step", 4), ("step", 5), ("reset", 2)])
def test_a_failure_cuts_the_other_envs_of_its_worker_too(start, tmp_path, call, at):
    fault = {"fault": "raise", "where": call, "at": at, "lives": 1}
    batches = take(
        start(
            journaled(
                tmp_path,
                env3=fault if call == "step" else {},
                env2=fault if call == "reset" else {},
            ),
            envs_per_worker=2,
        ),
        15,
    )
    for name in range(4):
        lost = name == 2 and call == "step"
        assert_matches_journal(steps_of(batches, name), tmp_path, name, lost)
    assert steps_of(batches, 3)["collector", "cut"].sum() == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_repeated_failure_stops_with_the_workers_own_traceback(start, tmp_path):
    fault = {"fault": "raise", "at": 2, "lives": 99}
    with pytest.raises(WorkerError, match=r"(?s)3 times.*unreliable.py.*in fail.*knee bent"):
        take(start(journaled(tmp_path, (0, 0), env1=fault), max_failures=3), 100)
    wait_until(lambda: not any(map(is_running, journal(tmp_path, 0, "pid"))))


def test_failures_with_a_recovery_between_them_do_not_add_up(start, tmp_path):
    fault = {"fault": "raise", "at": 6, "lives": 3}
    steps = steps_of(take(start(journaled(tmp_path, (0,), env0=fault), max_failures=2), 2), 0)
    assert steps["collector", "cut"].sum() == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_worker_outlives_a_killed_main_process_even_while_it_hangs(where, tmp_path):
    script = f"""
import os, sys
from rlkit_plugins.collectors import StragglerCollector
from tests.unreliable import HangsWithAChild
make = lambda: HangsWithAChild({str(tmp_path)!r})
collector = StragglerCollector([make], frames_per_batch=1, fragment_length=1, **{where})
if {where["backend"] == "process"} and not os.fork():
    sys.stdin.read()  # A fork that outlives its parent.
    os._exit(0)
collector.rollout()
"""
    main = subprocess.Popen(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], stdin=subprocess.PIPE
    )
    try:
        wait_until(lambda: len(journal(tmp_path, 0, "pid")) == 2)
    finally:
        main.kill()
        main.wait()
    with main.stdin:
        wait_until(lambda: not any(map(is_running, journal(tmp_path, 0, "pid"))))


@pytest.mark.parametrize("backend", BACKENDS)
def test_shutdown_closes_the_simulators(start, tmp_path):
    (collector := start(journaled(tmp_path, (0, 0)))).rollout()
    collector.shutdown()
    assert journal(tmp_path, 0, "closed") == journal(tmp_path, 1, "closed") == [True]
    with pytest.raises(UsageError, match="shut down"):
        collector.rollout()


def test_dropping_takes_the_first_workers_and_no_trajectory_spans_a_gap(start, tmp_path):
    fault = {"fault": "kill", "at": 7, "lives": 1}
    collector = start(
        journaled(tmp_path, (0.002, 0.002, 0.003, 0.002), env3=fault),
        frames_per_batch=12,
        drop_late=True,
    )
    batches, dropped = [], 0
    while len(batches) < 30 or len(steps_of(batches, 3)) < 30:
        batches.append(batch := collector.rollout())
        dropped += collector.batch_stats()["dropped_steps"]
        assert batch["collector", "policy_version"].eq(len(batches) - 1).all()
        assert len(batch["collector", "env_ids"].unique()) == 3
    made = 0
    for name in range(4):
        steps, lines = steps_of(batches, name), journal(tmp_path, name, "step")
        places = torch.tensor([lines.index(x) for x in steps["next", "observation"].tolist()])
        assert places.diff().min() > 0
        same = steps["collector", "traj_ids"].diff() == 0
        assert steps["observation"][1:][same].equal(steps["next", "observation"][:-1][same])
        assert steps["collector", "episode_length"].equal(steps["next", "observation"][:, 3].long())
        made += len(lines)
    assert dropped > 0 and 0 <= made - 12 * len(batches) - dropped <= 1


def test_carried_steps_keep_the_log_probabilities_of_the_weights_that_chose_them(start):
    def make(delay):
        return Unreliable(gym.make("Pendulum-v1"), delay)

    model = small_model(make_env("Pendulum-v1"), shared=False)
    collector = start([partial(make, x) for x in (0, 0.001, 0.004)], model.actor)
    versions, lagged = [], 0
    for batch in itertools.islice(collector, 8):
        versions.append({name: x.clone() for name, x in model.state_dict().items()})
        for version in batch["collector", "policy_version"].unique():
            steps = batch[batch["collector", "policy_version"] == version]
            model.load_state_dict(versions[version])
            expected = model.actor.get_dist(steps.select("observation")).log_prob(steps["action"])
            torch.testing.assert_close(steps["action_log_prob"], expected, atol=1e-4, rtol=1e-4)
            lagged += version < len(versions) - 1
        for parameter in model.parameters():
            nn.init.normal_(parameter, std=0.3)
    assert lagged
    estimate = GAE(gamma=0.9, lmbda=0.9, value_network=model.critic)
    assert ClipPPOLoss(model.actor, model.critic)(estimate(batch))["loss_objective"].isfinite()


@pytest.mark.parametrize("envs", [1, 2])
def test_our_transforms_and_stock_ones_keep_their_state_for_each_simulator(start, tmp_path, envs):
    seen = {"in_keys": ["observation"], "dim": -1}
    normalizer = NormalizeObservation(out_keys=["normalized"])
    rewards = NormalizeReward(0.5)
    chain = Compose(
        FrameStack(3, out_keys=["ours"], **seen),
        RewardSum(),
        normalizer,
        CatFrames(3, out_keys=["stock"], **seen),
        StepCounter(6),
        rewards,
    )
    fault = {"fault": "raise", "at": 9, "lives": 1}
    collector = start(journaled(tmp_path, env3=fault), transform=chain, envs_per_worker=envs)
    steps = torch.cat(take(collector, 20)).reshape(-1)
    assert steps["collector", "cut"].any()
    for part in (steps, steps["next"]):
        now = part["observation"]
        for key in ("ours", "stock"):
            frames = part[key].unflatten(-1, (3, 5))
            assert frames[..., :3].equal(now[:, None, :3].expand(-1, 3, -1))
            assert frames[..., 3].equal((now[:, 3:4] - torch.tensor([2, 1, 0])).clamp_min(0))
        assert part["step_count"].equal(now[:, 3:4].long()) and now[:, 3].max() <= 6
        assert part["episode_reward"].equal(now[:, 3:4] * (now[:, 3:4] + 1) / 2)
    assert steps["next", "raw_reward"].equal(steps["next", "observation"][:, 3:4])
    # Each env's discounted return, on paper, for every step that has come back.
    made = [step[3] for name in range(4) for step in journal(tmp_path, name, "step")]
    returns = torch.tensor([2.0 * t - 2 + 0.5 ** (t - 1) for t in made])
    assert 0 <= len(made) - rewards.moments[0].count <= 5
    assert rewards.moments[0].mean.item() == pytest.approx(returns.mean().item(), abs=0.15)


def test_one_worker_gives_what_the_lockstep_collector_gives(start):
    def chain():
        return Compose(NormalizeObservation(), NormalizeReward(0.9))

    policy = TensorDictModule(lambda x: (x[:, 0] > 0).long(), ["observation"], ["action"])
    sizes = {"frames_per_batch": 120, "fragment_length": 60, "envs_per_worker": 2}
    ours = start([partial(gym.make, "CartPole-v1")] * 2, policy, transform=chain(), **sizes)
    env = make_env("CartPole-v1", 2).append_transform(chain())
    lockstep = RolloutCollector(env, policy, frames_per_batch=120)
    ours.set_seed(3)
    lockstep.set_seed(3)
    for mine, theirs in zip(take(ours, 2), take(lockstep, 2), strict=True):
        assert theirs["next", "done"].any()
        for key, value in theirs.items(True, True):
            torch.testing.assert_close(mine[key], value)


def test_a_replaced_worker_does_not_replay_its_first_episode(start):
    def make():
        return Unreliable(gym.make("CartPole-v1"), fault="raise", at=3)

    (collector := start([make], frames_per_batch=4)).set_seed(0)
    first, _, second, _ = collector.rollout()["observation"][0]
    assert not first.equal(second)


def test_a_simulator_can_stop_its_own_forks_and_they_do_not_hide_its_death(start, tmp_path, caplog):
    make = partial(WithAnEngine, str(tmp_path), length=3, fault="kill", at=8, lives=1)
    assert_matches_journal(steps_of(take(start([make], timeout=30), 1), 0), tmp_path, 0)
    assert caplog.text.count("Replacing") == 1 and "ended with signal 9" in caplog.text


def test_a_policy_finds_what_it_wrote_for_each_simulator(start):
    still = TensorDictModule(lambda x: x[:, :1] * 0, ["observation"], ["action"])
    noise = OrnsteinUhlenbeckProcessModule(make_env("Pendulum-v1").action_spec_unbatched)
    envs = [lambda x=x: Unreliable(gym.make("Pendulum-v1"), x) for x in (0, 0.001, 0.002)]
    sizes = {"frames_per_batch": 600, "fragment_length": 100}
    collector = start(envs, TensorDictSequential(still, noise), transform=InitTracker(), **sizes)
    action = collector.rollout()["action"]
    assert (
        torch.corrcoef(torch.stack([action[:, 1:].flatten(), action[:, :-1].flatten()]))[0, 1] > 0.8
    )


def test_collecting_goes_on_after_an_interrupt_that_lost_a_reply(start, tmp_path, monkeypatch):
    (collector := start(journaled(tmp_path, (0, 0)), timeout=30)).rollout()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rlkit_plugins.workers.pool.Pool._settle", interrupt)
        take(collector, 9)
    assert collector.rollout()["observation"][..., 1].eq(1).all()
    assert collector.stats()["worker_failures"] == 0


def test_a_stack_that_another_env_has_used_starts_afresh(start):
    env = make_env("CartPole-v1", 2).append_transform(CatFrames(2, -1, ["observation"]))
    env.rollout(3)
    collector = start([partial(gym.make, "CartPole-v1")], transform=env.transform, max_lag=2.0)
    assert torch.equal(*collector.rollout()["observation"][0, 0].chunk(2))


class Adding(Transform):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def _call(self, data):
        self.total += 1
        return data


def cartpole():
    return gym.make("CartPole-v1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_fns": cartpole}, "list of functions"),
        ({"env_fns": [dict]}, "one gymnasium env, not dict"),
        (
            {"env_fns": [lambda: gym.make("CartPole-v1"), lambda: gym.make("Acrobot-v1")]},
            "same spaces",
        ),
        ({"frames_per_batch": 6}, "multiple of fragment_length"),
        ({"envs_per_worker": 2}, "do not divide"),
        ({"max_lag": 0}, "at least 1"),
        ({"drop_late": True}, "at most one fragment"),
        ({"backend": "thread"}, '"process" or "ray"'),
        ({"address": "auto"}, 'need backend="ray"'),
        ({"policy": TensorDictModule(nn.Linear(4, 2), ["observation"], ["action"])}, "not one-hot"),
        ({"policy": TensorDictModule(nn.Identity(), ["pixels"], ["action"])}, "reads 'pixels'"),
        ({"policy": GRUModule(4, 4, in_key="observation", out_key="action")}, "recurrent"),
        ({"transform": VecNormV2(["observation"])}, "VecNormV2 learns"),
        ({"transform": TrajCounter()}, "would count alone"),
        ({"transform": Adding()}, "Adding learns"),
    ],
)
def test_what_cannot_work_is_refused_by_name(start, options, message):
    with pytest.raises(UsageError, match=message):
        start(**{"env_fns": [partial(gym.make, "CartPole-v1")], **options}).rollout()


def test_a_worker_imports_no_torch():
    modules = "rlkit_plugins.workers.processes, rlkit_plugins.envs.action_repeat"
    script = f"import sys, {modules}, rlkit_plugins.envs.prosthetics; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
