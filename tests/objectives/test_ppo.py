import pytest
import torch
from gymnasium import spaces
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.modules import (
    ActorValueOperator,
    OneHotCategorical,
    ProbabilisticActor,
    TanhNormal,
    ValueOperator,
)
from torchrl.objectives import ClipPPOLoss

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.objectives import GAE, FusedPPOLoss
from tests.counting import ACTION_SPACES, NoHostReads, counting_env, roll, small_model

BOX = spaces.Box(-1, 1, (2,))


def off_policy_batch(action_space=None, shared=True):
    """A batch from weights that have since moved, so that both clips apply."""
    env = counting_env(action_space=action_space)
    model = small_model(env, shared)
    batch = RolloutCollector(env, model.policy, frames_per_batch=48).rollout()
    GAE(gamma=0.9, lmbda=0.9, value_network=model.critic)(batch)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model, batch


def assert_equals_stock(
    actor, critic, batch, keys=None, kinds=(FusedPPOLoss, ClipPPOLoss), **options
):
    outputs, gradients = [], []
    for kind in kinds:
        torch.manual_seed(0)
        loss = kind(actor, critic, **options)
        loss.set_keys(**keys or {})
        outputs.append(output := loss(batch))
        total = sum(value.sum() for key, value in output.items() if key.startswith("loss"))
        parameters = [*actor.parameters(), *(critic.parameters() if critic else ())]
        gradients.append(torch.autograd.grad(total, parameters, materialize_grads=True))
    ours, theirs = outputs
    assert set(ours.keys()) - {"kl"} == set(theirs.keys())
    masked = ("collector", "mask") in batch
    for key in theirs.keys():  # noqa: SIM118
        if key.startswith("loss") or not masked:
            torch.testing.assert_close(ours[key], theirs[key], atol=1e-5, rtol=1e-4, msg=key)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    return ours


@pytest.mark.parametrize("action_space", ACTION_SPACES, ids=str)
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalize_advantage": True, "loss_critic_type": "l2", "critic_coeff": 0.5},
        {"clip_value": True, "clip_epsilon": 0.1, "entropy_coeff": 0.3},
        {"clip_value": 0.05, "loss_critic_type": "l1", "entropy_bonus": False},
        {"reduction": "none"},
        {"reduction": "sum", "log_explained_variance": False},
    ],
)
def test_outputs_and_gradients_equal_clip_ppo_loss(action_space, shared, options):
    model, batch = off_policy_batch(action_space, shared)
    output = assert_equals_stock(model.actor, model.critic, batch.reshape(-1), **options)
    assert 0 < output["clip_fraction"] < 1


def test_batches_with_a_time_axis_one_step_or_no_critic_equal_stock():
    model, batch = off_policy_batch()
    exclude = {"normalize_advantage": True, "normalize_advantage_exclude_dims": (0,)}
    assert_equals_stock(model.actor, model.critic, batch, **exclude)
    assert_equals_stock(model.actor, model.critic, batch[0, :1], normalize_advantage=True)
    assert "loss_critic" not in assert_equals_stock(model.actor, None, batch)


def test_renamed_keys_and_a_missing_advantage_equal_stock():
    model, batch = off_policy_batch()
    renamed = batch.copy().rename_key_("advantage", ("extra", "gain"))
    assert_equals_stock(model.actor, model.critic, renamed, keys={"advantage": ("extra", "gain")})
    assert_equals_stock(
        model.actor, model.critic, batch.exclude("advantage", "value_target", "state_value")
    )


def test_padding_is_left_out_of_the_loss_and_of_the_advantages_statistics():
    model, batch = off_policy_batch()
    steps = batch.reshape(-1).set(("collector", "mask"), torch.arange(48) < 30)
    assert_equals_stock(model.actor, model.critic, steps)
    loss = FusedPPOLoss(model.actor, model.critic, normalize_advantage=True)
    torch.testing.assert_close(loss(steps)["loss_objective"], loss(steps[:30])["loss_objective"])


@pytest.mark.parametrize("distribution", [OneHotCategorical, TanhNormal])
def test_stock_networks_equal_stock_and_their_shared_trunk_runs_once(distribution):
    trunk, calls = nn.Linear(3, 8), []
    trunk.register_forward_hook(lambda *_: calls.append(1))
    if distribution is TanhNormal:
        head, keys = nn.Sequential(nn.Linear(8, 4), NormalParamExtractor()), ["loc", "scale"]
    else:
        head, keys = nn.Linear(8, 3), ["logits"]
    both = ActorValueOperator(
        TensorDictModule(trunk, ["observation"], ["hidden"]),
        ProbabilisticActor(
            TensorDictModule(head, ["hidden"], keys),
            keys,
            distribution_class=distribution,
            return_log_prob=True,
        ),
        ValueOperator(nn.Linear(8, 1), ["hidden"]),
    )
    actor, critic = both.get_policy_operator(), both.get_value_operator()
    with torch.no_grad():
        batch = GAE(gamma=0.9, lmbda=0.9, value_network=critic)(actor(roll(counting_env(), 8)))
    batch["action_log_prob"] += 0.3 * torch.randn(3, 8)
    assert_equals_stock(actor, critic, batch)
    calls.clear()
    FusedPPOLoss(actor, critic)(batch)
    assert len(calls) == 1


def test_the_kl_estimate_matches_paper_arithmetic():
    env = counting_env()
    model = small_model(env)
    batch = RolloutCollector(env, model.policy, frames_per_batch=6).rollout()
    batch.update(
        {"advantage": torch.ones(3, 2, 1), "action_log_prob": batch["action_log_prob"] - 1}
    )
    assert FusedPPOLoss(model.actor)(batch)["kl"].item() == pytest.approx(torch.e - 2, rel=1e-5)


@pytest.mark.parametrize("action_space", [None, BOX])
def test_it_never_reads_back_to_the_host_or_changes_the_batch(action_space):
    model, batch = off_policy_batch(action_space)
    loss = FusedPPOLoss(model.actor, model.critic, clip_value=0.2, normalize_advantage=True)
    before = batch.clone()
    with NoHostReads():
        loss(batch)
    assert set(batch.keys()) == set(before.keys()) and (batch == before).all()


@pytest.mark.parametrize("key", ["advantage", "value_target", "action_log_prob"])
def test_an_input_of_the_wrong_shape_is_not_broadcast(key):
    model, batch = off_policy_batch()
    steps = batch.reshape(-1)
    steps[key] = steps[key].squeeze(-1) if steps[key].ndim == 2 else steps[key].unsqueeze(-1)
    with pytest.raises(ValueError, match=f"'{key}' has shape"):
        FusedPPOLoss(model.actor, model.critic)(steps)


def test_a_critic_that_is_only_a_head_trains_the_actors_trunk():
    model, batch = off_policy_batch()
    head = ValueOperator(model.value_head, ["hidden"])
    assert_equals_stock(model.actor, head, batch.set("hidden", torch.zeros(3, 16, 16)))
