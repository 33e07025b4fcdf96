"""Our parts train CartPole inside TorchRL's, and TorchRL's inside ours."""

import statistics

import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl import envs, modules, trainers
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import make_env
from rlkit_plugins.objectives import FusedA2CLoss, FusedPPOLoss
from rlkit_plugins.training import Learner, evaluate

SOLVED = 195  # Random play lasts about 22 steps.


def stock_networks():
    actor = modules.ProbabilisticActor(
        TensorDictModule(modules.MLP(4, 2, num_cells=[64, 64]), ["observation"], ["logits"]),
        in_keys=["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = modules.ValueOperator(modules.MLP(4, 1, num_cells=[64, 64]), ["observation"])
    return actor, critic, GAE(gamma=0.98, lmbda=0.9, value_network=critic)


def cartpole():
    env = make_env("CartPole-v1", 16).append_transform(envs.RewardScaling(0, 0.1))
    env.set_seed(0)
    return env.append_transform(envs.StepCounter())


def score(actor):
    return statistics.fmean(evaluate(make_env("CartPole-v1", 10), actor, 20, seed=1))


@pytest.mark.parametrize(
    ("kind", "steps", "updates"), [(FusedPPOLoss, 25_600, 12), (FusedA2CLoss, 102_400, 1)]
)
def test_our_losses_and_collector_train_inside_torchrls_trainer(kind, steps, updates):
    actor, critic, advantage = stock_networks()
    loss = kind(actor, critic, normalize_advantage=True)
    collector = RolloutCollector(cartpole(), actor, frames_per_batch=512)
    trainer = trainers.Trainer(
        collector=collector,
        total_frames=steps,
        frame_skip=1,
        optim_steps_per_batch=updates,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters(), 2e-3),
        progress_bar=False,
    )
    trainer.register_op("batch_process", lambda batch: advantage(batch).detach().reshape(-1))
    trainers.BatchSubSampler(256).register(trainer)
    trainers.UpdateWeights(collector, 1).register(trainer)
    trainers.LogScalar(("next", "reward")).register(trainer)
    trainer.train()
    assert score(actor) >= SOLVED


def test_stock_loss_actor_and_transforms_train_inside_our_collector_and_learner():
    actor, critic, advantage = stock_networks()
    learner = Learner(ClipPPOLoss(actor, critic, normalize_advantage=True), 2e-3)
    for batch in RolloutCollector(cartpole(), actor, frames_per_batch=512, total_frames=25_600):
        with torch.no_grad():
            advantage(batch)
        for minibatch in learner.minibatches(batch, 256, 12):
            learner.step(minibatch)
    assert score(actor) >= SOLVED
