import pytest
import torch
from torchrl.envs import ExplorationType, set_exploration_type

from rlkit_plugins.envs import FastVmasEnv
from rlkit_plugins.modules import EpsilonGreedy, GroupQ
from rlkit_plugins.modules.q_networks import AgentLinear


def test_each_agent_uses_its_own_weights_even_when_there_are_as_many_envs():
    layer, inputs = AgentLinear(3, 4, 2), torch.randn(3, 3, 3, 4)
    for agent in range(3):
        expected = inputs[:, :, agent] @ layer.weight[agent] + layer.bias[agent]
        torch.testing.assert_close(layer(inputs)[:, :, agent], expected)


def test_agents_explore_apart_among_the_legal_actions_and_only_while_collecting():
    values = torch.tensor([9.0, 1.0, 2.0, 0.0]).expand(20_000, 2, 4)
    legal = torch.tensor([False, True, True, True]).expand_as(values)
    choose = EpsilonGreedy(0.3)
    assert (choose(values, legal) == 2).all()
    with set_exploration_type(ExplorationType.RANDOM):
        actions = choose(values, legal)
    assert (actions.flatten().bincount() / 40_000).tolist() == pytest.approx(
        [0, 0.1, 0.8, 0.1], abs=0.01
    )
    assert (actions != 2).all(1).float().mean() == pytest.approx(0.04, abs=0.01)


def test_continuous_actions_are_refused():
    with pytest.raises(ValueError, match="one discrete action"):
        GroupQ(FastVmasEnv("simple", actions="continuous"), "agents")
