import pytest
import torch
from torchrl.objectives import A2CLoss

from rlkit_plugins.objectives import FusedA2CLoss
from tests.counting import ACTION_SPACES, NoHostReads
from tests.objectives.test_ppo import assert_equals_stock, off_policy_batch

KINDS = (FusedA2CLoss, A2CLoss)


@pytest.mark.parametrize("action_space", ACTION_SPACES, ids=str)
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss_critic_type": "l2", "critic_coeff": 0.25, "entropy_coeff": 0.3},
        {"clip_value": 0.05, "loss_critic_type": "l1", "entropy_bonus": False},
        {"critic_coeff": None, "reduction": "sum"},
        {"reduction": "none"},
    ],
)
def test_outputs_and_gradients_equal_a2c_loss(action_space, shared, options):
    model, batch = off_policy_batch(action_space, shared)
    assert_equals_stock(model.actor, model.critic, batch, kinds=KINDS, **options)


def test_renamed_keys_padding_and_a_missing_advantage_equal_stock():
    model, batch = off_policy_batch()
    renamed = batch.copy().rename_key_("advantage", "gain")
    padded = batch.reshape(-1).set(("collector", "mask"), torch.arange(48) < 30)
    bare = batch.exclude("advantage", "value_target", "state_value", "action_log_prob")
    for data, keys in [(renamed, {"advantage": "gain"}), (padded, {}), (bare, {})]:
        assert_equals_stock(model.actor, model.critic, data, keys=keys, kinds=KINDS)


def test_the_objective_matches_paper_arithmetic_and_reads_nothing_back():
    model, batch = off_policy_batch()
    for parameter in model.action_head.parameters():
        parameter.data.zero_()
    batch["advantage"] = torch.full((3, 16, 1), 2.0)
    loss = FusedA2CLoss(model.actor, model.critic, entropy_coeff=0)
    with NoHostReads():
        output = loss(batch)
    log_3 = 1.0986123
    assert output["loss_objective"].item() == pytest.approx(2 * log_3)
    assert output["entropy"].item() == pytest.approx(log_3)
