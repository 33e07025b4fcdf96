import copy

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import LazyTensorStorage, TensorDictPrioritizedReplayBuffer
from torchrl.modules import MultiAgentMLP, QValueModule, VDNMixer
from torchrl.objectives import DQNLoss, HardUpdate, QMixerLoss, SoftUpdate

from rlkit_plugins.capture import has_compiler
from rlkit_plugins.envs import FastVmasEnv
from rlkit_plugins.modules import GroupQ
from rlkit_plugins.objectives import MultiAgentDQNLoss
from rlkit_plugins.training import Learner
from tests.counting import NoHostReads, roll

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")


@pytest.fixture(scope="module")
def env():
    return FastVmasEnv(
        "simple_tag", 3, max_steps=4, seed=0, shape_adversary_rew=True, shape_agent_rew=True
    )


def transitions(env):
    """Return ``[3, 6]`` steps, as many envs as chasers, with truncations and terminations."""
    batch = roll(env, 6)
    batch["next", "terminated"] = ended = torch.rand(3, 6, 1) < 0.3
    batch["next", "done"] |= ended
    return batch


def with_choice(network, group):
    keys = [(group, name) for name in ("action", "action_value", "chosen_action_value")]
    return TensorDictSequential(network, QValueModule("categorical", keys[1], out_keys=keys))


def move(*parameters):
    with torch.no_grad():
        for parameter in parameters:
            parameter += 0.1 * torch.randn_like(parameter)


def assert_same_loss(ours, theirs, parameters):
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(loss, parameters) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    assert all(gradient.any() for gradient in gradients[0])


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("double_dqn", [True, False])
@pytest.mark.parametrize("loss_function", ["l2", "smooth_l1"])
@pytest.mark.parametrize("weighted", [True, False])
def test_independent_learners_equal_dqn_loss_for_each_group(
    env, shared, double_dqn, loss_function, weighted
):
    networks = {g: GroupQ(env, g, [8], shared=shared).network for g in env.group_map}
    options = {"double_dqn": double_dqn, "loss_function": loss_function}
    ours = MultiAgentDQNLoss(networks, gamma=0.9, **options)
    stock = {
        g: DQNLoss(with_choice(n, g), action_space="categorical", **options)
        for g, n in networks.items()
    }
    move(*ours.online.parameters())
    batch = transitions(env)
    if weighted:
        batch = batch.reshape(-1).set("priority_weight", torch.rand(18))
    output = ours(batch)
    errors = []
    for group, loss in stock.items():
        keys = {
            name: (group, name)
            for name in ("action", "action_value", "reward", "done", "terminated")
        }
        loss.set_keys(**keys, value=(group, "chosen_action_value"), priority="errors")
        loss.make_value_estimator(gamma=0.9)
        own = batch.copy()
        for flag in ("done", "terminated"):
            own["next", group, flag] = (
                batch["next", flag].unsqueeze(-1).expand_as(batch["next", group, "reward"])
            )
        assert_same_loss(
            output[f"loss_{group}"], loss(own)["loss"], list(networks[group].parameters())
        )
        errors.append(own["errors"])
    torch.testing.assert_close(batch["td_error"], torch.cat(errors, -2).mean(-2))


@pytest.mark.parametrize("mixer", ["vdn", "qmix"])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("at_root", [True, False])
def test_a_mixed_group_equals_qmixer_loss(env, mixer, shared, at_root):
    group = "adversary"
    model = GroupQ(env, group, [8], shared=shared, mixer=mixer)
    ours = MultiAgentDQNLoss({group: model.network}, {group: model.mixer}, gamma=0.9)
    stock = QMixerLoss(with_choice(model.network, group), model.mixer, action_space="categorical")
    stock.set_keys(
        action=(group, "action"),
        action_value=(group, "action_value"),
        local_value=(group, "chosen_action_value"),
    )
    stock.make_value_estimator(gamma=0.9)
    move(*model.parameters())
    batch = transitions(env)
    batch["next", "reward"] = batch["next", group, "reward"].mean(-2)
    found = ours(batch.exclude(("next", group, "reward") if at_root else ("next", "reward")))
    assert_same_loss(found[f"loss_{group}"], stock(batch)["loss"], list(model.parameters()))


def test_a_stock_network_with_one_hot_actions_gives_the_same_loss(env):
    mlp = MultiAgentMLP(16, 9, 3, centralized=False, share_params=False, num_cells=[8])
    network = TensorDictModule(mlp, [("adversary", "observation")], [("adversary", "action_value")])
    loss, batch = (
        MultiAgentDQNLoss({"adversary": with_choice(network, "adversary")}),
        transitions(env),
    )
    with torch.no_grad():
        chosen = mlp(batch["adversary", "observation"]).gather(
            -1, batch["adversary", "action"].unsqueeze(-1)
        )
        best = mlp(batch["next", "adversary", "observation"]).amax(-1, True)
    target = batch["next", "adversary", "reward"] + 0.99 * best * ~batch[
        "next", "terminated"
    ].unsqueeze(-1)
    batch["adversary", "action"] = nn.functional.one_hot(batch["adversary", "action"], 9)
    torch.testing.assert_close(loss(batch)["loss_adversary"], (chosen - target).square().mean())
    move(*loss.online.parameters())
    HardUpdate(loss, value_network_update_interval=1).step()
    values = [
        x[0].action_values(dict(batch.items(True, True)), batch.shape)
        for x in (loss.online, loss.targets)
    ]
    assert torch.equal(*values)


class Scaled(nn.Module):
    """The observation is the action values."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, observation):
        return observation * self.scale


def paper_loss(mixed=False, scale=1.0, double_dqn=False, **entries):
    """One step of two agents, who chose values 2 and 3, and were paid 1 and 5."""
    network = TensorDictModule(Scaled(), [("g", "observation")], [("g", "action_value")])
    mixer = TensorDictModule(VDNMixer(2, "cpu"), [("g", "chosen")], ["team"]) if mixed else None
    loss = MultiAgentDQNLoss({"g": network}, {"g": mixer}, gamma=0.5, double_dqn=double_dqn)
    network.module.scale.data.fill_(scale)
    data = {
        "g.observation": [[1.0, 2.0], [3.0, 4.0]],
        "g.action": [1, 0],
        "next.g.observation": [[8.0, 16.0], [32.0, 4.0]],
        "next.g.reward": [[1.0], [5.0]],
        "next.terminated": [False],
    } | {name.replace("__", "."): value for name, value in entries.items()}
    batch = TensorDict({tuple(k.split(".")): torch.tensor([v]) for k, v in data.items()}, [1])
    with NoHostReads():
        return loss(batch)["loss_g"].detach().numpy().item()


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({}, [2 - 9, 3 - 21]),
        ({"next__terminated": [True]}, [2 - 1, 3 - 5]),
        ({"next__g__terminated": [[True], [False]]}, [2 - 1, 3 - 21]),
        ({"steps_to_next_obs": 3}, [2 - 3, 3 - 9]),
        ({"next__g__action_mask": [[True, False], [False, False]]}, [2 - 5, 3 - 5]),
        ({"g__mask": [False, True]}, [3 - 21]),
        ({"next__g__mask": [True, False]}, [2 - 9, 3 - 5]),
        ({"scale": -1.0}, [-2 - 9, -3 - 21]),
        ({"scale": -1.0, "double_dqn": True}, [-2 - 5, -3 - 7]),
        ({"mixed": True}, [5 - (3 + 24)]),
        (
            {"mixed": True, "scale": -1.0, "double_dqn": True, "steps_to_next_obs": 2},
            [-5 - (3 + 3)],
        ),
        ({"mixed": True, "g__mask": [True, False], "next__g__mask": [True, False]}, [2 - (1 + 8)]),
        ({"mixed": True, "g__mask": [False, False]}, [0]),
        (
            {
                "mixed": True,
                "next__g__mask": [True, False],
                "next__g__team_mask": [True, True],
                "next__g__team_reward": [[7.0], [7.0]],
            },
            [5 - (7 + 24)],
        ),
    ],
)
def test_options_that_torchrl_lacks_match_paper_arithmetic(options, errors):
    assert paper_loss(**options) == pytest.approx(sum(x * x for x in errors) / len(errors))


@pytest.mark.parametrize("entry", [{"next__g__reward": [1.0, 5.0]}, {"g__action": [[1], [0]]}])
def test_an_input_of_the_wrong_shape_is_not_broadcast(entry):
    with pytest.raises(ValueError, match="shape"):
        paper_loss(**entry)


def test_torchrls_updaters_move_the_targets_of_a_copied_and_converted_loss_too(env):
    model = GroupQ(env, "adversary", [4], mixer="qmix")
    loss = copy.deepcopy(
        MultiAgentDQNLoss({"adversary": model.network}, {"adversary": model.mixer})
    ).double()
    soft, hard = SoftUpdate(loss, tau=0.25), HardUpdate(loss, value_network_update_interval=2)
    vector = lambda part: nn.utils.parameters_to_vector(part.parameters())  # noqa: E731
    old = vector(loss.targets)
    move(*loss.online.parameters())
    soft.step()
    hard.step()
    torch.testing.assert_close(vector(loss.targets), 0.75 * old + 0.25 * vector(loss.online))
    hard.step()
    assert torch.equal(vector(loss.targets), vector(loss.online))


def test_a_prioritised_buffer_comes_to_favour_the_step_with_the_large_error(env):
    pytest.importorskip("torchrl._torchrl", reason="built for another torch", exc_type=ImportError)
    loss = MultiAgentDQNLoss({g: GroupQ(env, g).network for g in env.group_map})
    steps = transitions(env).reshape(-1)
    steps["next", "agent", "reward"][5] = 1000
    buffer = TensorDictPrioritizedReplayBuffer(alpha=0.7, beta=0.5, storage=LazyTensorStorage(18))
    buffer.extend(steps)
    loss(sample := buffer.sample(300))
    buffer.update_tensordict_priority(sample)
    assert (buffer.sample(100)["index"] == 5).sum() > 90


def assert_learns_like_eager(env, device="cpu", **options):
    model, batch = (
        GroupQ(env, "adversary", [8], shared=False, mixer="qmix").to(device),
        transitions(env),
    )
    models = [model, copy.deepcopy(model)]
    for own, settings in zip(models, [{}, options], strict=True):
        loss = MultiAgentDQNLoss(
            {"adversary": own.network}, {"adversary": own.mixer}, double_dqn=True
        )
        learner, updater = Learner(loss, 1e-3, eps=1e-4, **settings), SoftUpdate(loss, tau=0.4)
        for _ in range(7):
            learner.step(batch)
            updater.step()
    torch.testing.assert_close(*(own.state_dict() for own in models), atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(not has_compiler(), reason="needs a C++ compiler")
def test_the_update_compiles_as_one_graph_that_follows_the_targets(env):
    assert_learns_like_eager(env, compile=True)


def test_the_traced_update_follows_the_targets(env):
    assert_learns_like_eager(env, trace=True)
