import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import ExplorationType, set_exploration_type

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import FastVmasEnv
from rlkit_plugins.modules import EpsilonGreedy, GroupQ, MultiAgentQ
from rlkit_plugins.modules.q_networks import AgentLinear
from tests.counting import assert_same_batch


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


@pytest.mark.parametrize("kind", [ExplorationType.RANDOM, ExplorationType.DETERMINISTIC])
def test_acting_in_numpy_gives_the_stock_collectors_actions(kind):
    def collect(collector):
        torch.manual_seed(1)
        return next(iter(collector))

    envs = [FastVmasEnv("simple_tag", 3) for _ in range(2)]
    model = MultiAgentQ([GroupQ(envs[0], group) for group in envs[0].group_map])
    model.groups["adversary"].exploration.epsilon.fill_(0.5)
    collectors = [
        make(env, model.policy, frames_per_batch=30, exploration_type=kind)
        for make, env in zip((RolloutCollector, Collector), envs, strict=True)
    ]
    for collector in collectors:
        collector.set_seed(0)
        collector.reset()
    ours, theirs = (collect(collector).exclude("collector") for collector in collectors)
    assert collectors[0]._actor.on_arrays
    assert_same_batch(ours, theirs)
