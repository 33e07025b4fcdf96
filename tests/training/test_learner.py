import copy

import pytest
import torch
from torchrl.objectives import A2CLoss, ClipPPOLoss

from rlkit_plugins.capture import has_compiler
from rlkit_plugins.objectives import FusedA2CLoss, FusedPPOLoss
from rlkit_plugins.training import Learner
from tests.counting import ACTION_SPACES, NoHostReads
from tests.objectives.test_ppo import BOX, off_policy_batch

OPTIONS = {"normalize_advantage": True, "clip_value": 0.2}


def learner_for(model, kind=FusedPPOLoss, **options):
    return Learner(
        kind(model.actor, model.critic, **OPTIONS), 0.01, max_grad_norm=0.5, eps=1e-5, **options
    )


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", [FusedPPOLoss, ClipPPOLoss])
@pytest.mark.parametrize("shared", [True, False])
def test_steps_equal_backward_clipping_and_torchs_adam(kind, shared):
    model, batch = off_policy_batch(BOX, shared)
    expected, before = copy.deepcopy(model), copy.deepcopy(model)
    learner, steps = learner_for(model, kind), batch.reshape(-1)
    loss = ClipPPOLoss(expected.actor, expected.critic, **OPTIONS)
    optimizer = torch.optim.Adam(expected.parameters(), 0.01, eps=1e-5)
    for _ in range(5):
        optimizer.zero_grad()
        sum(value for key, value in loss(steps).items() if key.startswith("loss")).backward()
        norm = torch.nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
        optimizer.step()
        assert learner.step(steps)["grad_norm"].item() == pytest.approx(norm.item(), rel=1e-4)
    assert_same_weights(model, expected)
    assert not torch.equal(model.value_head.weight, before.value_head.weight)


@pytest.mark.parametrize("kind", [FusedA2CLoss, A2CLoss])
def test_steps_equal_torchs_rmsprop(kind):
    model, batch = off_policy_batch()
    expected = copy.deepcopy(model)
    learner = Learner(
        kind(model.actor, model.critic), 0.01, optimizer="rmsprop", alpha=0.9, eps=1e-5
    )
    loss = A2CLoss(expected.actor, expected.critic)
    optimizer = torch.optim.RMSprop(expected.parameters(), 0.01, alpha=0.9, eps=1e-5)
    for _ in range(5):
        optimizer.zero_grad()
        sum(value for key, value in loss(batch).items() if key.startswith("loss")).backward()
        optimizer.step()
        learner.step(batch)
    assert_same_weights(model, expected)


def test_a_subclass_takes_the_direct_route_unless_it_changes_forward():
    class Renamed(FusedA2CLoss):
        pass

    class Extended(FusedA2CLoss):
        def forward(self, tensordict):
            return super().forward(tensordict).set("extra", torch.tensor(1.0))

    model, batch = off_policy_batch()
    assert [learner_for(model, kind)._direct for kind in (FusedPPOLoss, Renamed)] == [True, True]
    assert learner_for(model, Extended).step(batch)["extra"] == 1


def assert_follows_eager(kind, action_space, device="cpu", **options):
    """Run both through schedule changes and a reload, which a graph could miss."""
    model, batch = off_policy_batch(action_space)
    model, batch = model.to(device), batch.to(device)
    models = model, copy.deepcopy(model)
    optimizer = "rmsprop" if kind is FusedA2CLoss else "adam"
    learners = [
        learner_for(models[0], kind, optimizer=optimizer),
        learner_for(models[1], kind, optimizer=optimizer, **options),
    ]
    start = copy.deepcopy(model.state_dict()), learners[0].state_dict()
    results = [[], []]
    for step in range(9):
        for model, learner, result in zip(models, learners, results, strict=True):
            if step == 6:
                model.load_state_dict(start[0])
                learner.load_state_dict(start[1])
            learner.set_lr((0.01 if optimizer == "adam" else 0.001) / (step + 1))
            learner.loss.clip_epsilon = 0.2 / (step + 1)
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                result.append(learner.step(batch))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    assert_same_weights(*models)
    assert learners[1].state_dict()["count"] == 3


@pytest.mark.skipif(not has_compiler(), reason="needs a C++ compiler")
@pytest.mark.parametrize(
    ("kind", "action_space"),
    [
        (FusedPPOLoss, None),
        (FusedPPOLoss, BOX),
        (FusedA2CLoss, ACTION_SPACES[3]),
        (ClipPPOLoss, None),
    ],
)
def test_compiled_steps_equal_eager_ones_without_recompiling(kind, action_space):
    assert_follows_eager(kind, action_space, compile=True)


@pytest.mark.parametrize("action_space", ACTION_SPACES)
@pytest.mark.parametrize("kind", [FusedPPOLoss, FusedA2CLoss])
def test_traced_steps_follow_schedules_and_reloads_like_eager_ones(kind, action_space):
    assert_follows_eager(kind, action_space, trace=True)


@pytest.mark.parametrize(("foreign", "calls"), [(False, 6), (True, 16)])
def test_a_trace_gives_the_eager_weights_and_misses_no_python_value(monkeypatch, foreign, calls):
    class Scaled(torch.nn.Tanh):
        def forward(self, x):
            return super().forward(x) * (1 + 0.1 * step)

    model, batch = off_policy_batch()
    if foreign:
        model.trunk[1] = Scaled()
    models, counted, update = (model, copy.deepcopy(model)), [], Learner._differentiate_once
    monkeypatch.setattr(
        Learner, "_differentiate_once", lambda *x: counted.append(x[0]) or update(*x)
    )
    learners = [learner_for(models[0]), learner_for(models[1], trace=True)]
    for step in range(16):
        for learner in learners:
            learner.max_grad_norm, learner.loss.entropy_bonus = (
                (0.5 if step < 5 else 0.01),
                step < 10,
            )
            torch.manual_seed(step)
            learner.step(next(learner.minibatches(batch, 16)))
            learner.read_stats()
    torch.testing.assert_close(*(own.state_dict() for own in models), atol=1e-6, rtol=0)
    assert counted.count(learners[1]) == calls


def test_an_epoch_reads_nothing_back_to_the_host():
    model, batch = off_policy_batch()
    learner = learner_for(model)
    with NoHostReads():
        learner.set_lr(0.1)
        learner.loss.clip_epsilon = 0.1
        for minibatch in learner.minibatches(batch, 16):
            learner.step(minibatch)
    assert learner.state_dict()["count"] == 3


def test_minibatches_hold_each_step_once_in_nearly_equal_parts():
    model, batch = off_policy_batch()
    batch["advantage"] = torch.arange(48.0).view(3, 16, 1)
    parts = [part["advantage"].flatten() for part in learner_for(model).minibatches(batch, 11)]
    assert [len(part) for part in parts] == [10, 10, 10, 9, 9]
    assert torch.cat(parts).sort().values.tolist() == list(range(48)) != torch.cat(parts).tolist()


def test_stats_are_the_means_since_the_last_read():
    model, batch = off_policy_batch()
    learner = learner_for(model)
    for _ in range(2):
        values = [learner.step(batch)["loss_critic"].item() for _ in range(3)]
        assert learner.read_stats()["loss_critic"] == pytest.approx(sum(values) / 3)


def test_a_nan_is_reported_by_name():
    model, batch = off_policy_batch()
    batch["value_target"][0, 0] = torch.nan
    learner = learner_for(model)
    learner.step(batch)
    with pytest.raises(FloatingPointError, match="loss_critic"):
        learner.read_stats()
