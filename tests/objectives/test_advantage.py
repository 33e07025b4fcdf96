from functools import partial

import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import StepCounter
from torchrl.objectives import value as stock

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.objectives import GAE, MonteCarloReturns, NStepReturns
from tests.counting import constant_policy, counting_env, roll, small_model

# V = 100 * episode + step
PAPER_CRITIC = TensorDictModule(
    lambda x: 100 * x[..., :1] + x[..., 1:2], ["observation"], ["state_value"]
)


@pytest.mark.parametrize("compact", [False, True])
def test_values_after_an_end_come_from_the_final_observation_and_not_the_next_episode(compact):
    env = counting_env(lengths=(2, 2))
    batch = RolloutCollector(
        env, small_model(env).actor, frames_per_batch=6, compact=compact
    ).rollout()
    GAE(gamma=0.5, lmbda=1.0, value_network=PAPER_CRITIC)(batch)
    assert batch["value_target"].squeeze(-1).tolist() == [[1.5, 1, 51.5], [2, 2, 51.5]]


@pytest.mark.parametrize("lengths", [(2, 3, 5), (4,)])
@pytest.mark.parametrize("steps", [1, 3, 17])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("compact", [False, True])
def test_it_equals_torchrls(lengths, steps, shared, compact):
    def collect(compact):
        torch.manual_seed(1)
        env = counting_env(lengths=lengths)
        size = steps * len(lengths)
        return RolloutCollector(env, model.policy, frames_per_batch=size, compact=compact).rollout()

    model = small_model(counting_env(), shared)
    settings = {"gamma": 0.9, "lmbda": 0.8, "value_network": model.critic}
    ours = GAE(**settings, skip_existing=True)(collect(compact))
    theirs = stock.GAE(**settings)(collect(False).exclude("state_value"))
    for key in ("advantage", "value_target", "state_value"):
        torch.testing.assert_close(ours[key], theirs[key])


def test_stale_values_are_replaced_unless_they_are_trusted():
    batch = roll(counting_env(), 4).set("state_value", torch.full((3, 4, 1), -1.0))
    settings = {"gamma": 0.9, "lmbda": 0.9, "value_network": PAPER_CRITIC}
    assert (GAE(**settings, skip_existing=True)(batch.copy())["state_value"] == -1).all()
    assert (GAE(**settings)(batch)["state_value"] >= 0).all()


def test_steps_that_do_not_follow_each_other_use_their_own_next_observation():
    batch = roll(counting_env(lengths=(9,)), 6)[0, ::2]
    GAE(gamma=1.0, lmbda=0.0, value_network=PAPER_CRITIC)(batch)
    assert batch["value_target"].flatten().tolist() == [2, 4, 6]


def test_a_lost_life_is_terminal_for_the_learner():
    batch = roll(counting_env(lengths=(9,)), 3)
    batch["next", "end-of-life"] = torch.tensor([[[False], [True], [False]]])
    GAE(gamma=1.0, lmbda=1.0, value_network=PAPER_CRITIC)(batch)
    assert batch["value_target"].flatten().tolist() == [2, 1, 4]


def test_one_done_flag_serves_all_agents_even_when_their_count_equals_the_batch_size():
    batch = roll(counting_env(), 3)
    expected = GAE(gamma=0.9, lmbda=0.9, value_network=PAPER_CRITIC)(batch.copy())["advantage"]
    for key in ("observation", ("next", "observation"), ("next", "reward")):
        batch[key] = batch[key].unsqueeze(2).expand(3, 3, 3, -1)
    advantage = GAE(gamma=0.9, lmbda=0.9, value_network=PAPER_CRITIC)(batch)["advantage"]
    assert torch.equal(advantage, expected.unsqueeze(2).expand(3, 3, 3, 1))


def test_a_value_of_the_wrong_shape_is_not_broadcast():
    flat = TensorDictModule(lambda x: x[..., 0], ["observation"], ["state_value"])
    with pytest.raises(ValueError, match="rewards have shape"):
        GAE(gamma=0.9, lmbda=0.9, value_network=flat)(roll(counting_env(), 3))


def test_a_compact_batch_serves_a_critic_that_reads_more_than_the_policy():
    env = counting_env(StepCounter(), lengths=(2, 2))
    batch = RolloutCollector(env, constant_policy(), frames_per_batch=6, compact=True).rollout()
    critic = TensorDictModule(lambda count: count.float(), ["step_count"], ["state_value"])
    GAE(gamma=1.0, lmbda=0.0, value_network=critic)(batch)
    assert batch["value_target"].squeeze(-1).tolist() == [[2, 1, 2], [2, 3, 2]]


@pytest.mark.parametrize("compact", [False, True])
def test_two_step_targets_stop_at_ends_and_bootstrap_only_at_time_limits(compact):
    env = counting_env(lengths=(3, 3))
    batch = RolloutCollector(
        env, small_model(env).actor, frames_per_batch=8, compact=compact
    ).rollout()
    NStepReturns(gamma=0.5, steps=2, value_network=PAPER_CRITIC)(batch)
    assert batch["value_target"].squeeze(-1).tolist() == [[2, 1.5, 1, 51.5], [2, 2.25, 2.5, 51.5]]
    assert batch["advantage"][0].flatten().tolist() == [2, 0.5, -1, -48.5]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(partial(NStepReturns, steps=1), stock.TD0Estimator), (MonteCarloReturns, stock.TD1Estimator)],
)
def test_one_step_and_monte_carlo_returns_equal_torchrls(ours, theirs):
    batch = roll(env := counting_env(), 11)
    options = {"gamma": 0.9, "value_network": small_model(env).critic}
    found, expected = ours(**options)(batch.clone()), theirs(**options)(batch.clone())
    for key in ("advantage", "value_target"):
        torch.testing.assert_close(found[key], expected[key])


def test_returns_of_unfinished_episodes_need_a_critic():
    with pytest.raises(ValueError, match="episodes_per_batch"):
        MonteCarloReturns(gamma=1)(roll(counting_env(), 4))


def test_the_reward_and_the_value_may_have_other_names():
    env = counting_env(lengths=(2, 2))
    batch = RolloutCollector(env, small_model(env).actor, frames_per_batch=6).rollout()
    batch.rename_key_(("next", "reward"), ("next", "pay"))
    critic = TensorDictModule(PAPER_CRITIC.module, ["observation"], ["worth"])
    GAE(gamma=0.5, lmbda=1.0, value_network=critic, value_key="worth", reward_key="pay")(batch)
    assert batch["value_target"].squeeze(-1).tolist() == [[1.5, 1, 51.5], [2, 2, 51.5]]
    assert batch["worth"][0].flatten().tolist() == [0, 1, 100]
