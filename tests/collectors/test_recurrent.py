import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import envs
from torchrl.modules import GRUModule, LSTMModule, ProbabilisticActor, set_recurrent_mode
from torchrl.objectives import ClipPPOLoss

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.objectives import FusedPPOLoss
from rlkit_plugins.training import Learner
from tests.collectors.test_rollout import serial_env
from tests.counting import counting_env


def recurrent_actor(kind):
    memory = kind(3, 4, in_key="observation", out_key="memory")
    head = TensorDictModule(nn.Linear(4, 3), ["memory"], ["logits"])
    return memory, ProbabilisticActor(
        TensorDictSequential(memory, head),
        ["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )


@pytest.mark.parametrize("kind", [GRUModule, LSTMModule])
@pytest.mark.parametrize("base", [counting_env, serial_env])
@pytest.mark.parametrize("primed", [True, False])
def test_state_is_carried_across_batches_and_cleared_for_each_episode_alone(kind, base, primed):
    memory, actor = recurrent_actor(kind)
    env = base()
    if primed:
        env = env.append_transform(
            envs.Compose(envs.InitTracker(), memory.make_tensordict_primer())
        )
    batch = torch.cat(list(RolloutCollector(env, actor, frames_per_batch=12, total_frames=36)), 1)
    network = memory.gru if kind is GRUModule else memory.lstm
    for id in batch["collector", "traj_ids"].unique():
        episode = batch[batch["collector", "traj_ids"] == id]
        torch.testing.assert_close(episode["memory"], network(episode["observation"])[0])


@pytest.mark.parametrize("kind", [FusedPPOLoss, ClipPPOLoss])
def test_the_learner_takes_its_slices_whole_and_refuses_to_shuffle_them(kind):
    _, actor = recurrent_actor(GRUModule)
    batch = RolloutCollector(counting_env(), actor, frames_per_batch=21).rollout()
    learner = Learner(kind(actor, None))
    batch["advantage"] = torch.randn(3, 7, 1)
    with pytest.raises(ValueError, match="recurrent network cannot learn"):
        next(learner.minibatches(batch, 7))
    with set_recurrent_mode(True):
        stats = learner.step(batch)
    assert stats["kl_approx"].item() == pytest.approx(0, abs=1e-6)
    assert stats["grad_norm"] > 0
