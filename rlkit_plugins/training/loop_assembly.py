"""Builds the parts of an on-policy loop that are the same for PPO and A2C."""

from typing import Any

from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.envs import EnvBase

from rlkit_plugins.collectors import RolloutCollector, StragglerCollector
from rlkit_plugins.objectives import GAE, MonteCarloReturns, NStepReturns
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.worker_assembly import training_workers


def build_collector(
    config: OnPolicyConfig, env: EnvBase, policy: Any
) -> RolloutCollector | StragglerCollector:
    if config.workers.used:
        return training_workers(config, env, policy)
    whole_episodes = config.episodes_per_batch is not None
    return RolloutCollector(
        env,
        policy,
        frames_per_batch=None if whole_episodes else config.batch_size,
        episodes_per_batch=config.episodes_per_batch,
        total_frames=config.total_steps,
        compact=not whole_episodes,
        cuda_graph=True,
        num_threads=config.acting_threads,
    )


def build_advantage(config: OnPolicyConfig, critic: Any | None) -> TensorDictModuleBase:
    """Return the estimator that ``returns`` names. ``critic`` must be the acting network's."""
    # The values that workers' steps were given while acting may be of an older critic.
    shared: dict[str, Any] = {"gamma": config.gamma, "skip_existing": not config.workers.used}
    shared["value_network"] = critic
    if config.returns == "gae":
        return GAE(lmbda=config.gae_lambda, **shared)
    if config.returns == "n_step":
        return NStepReturns(steps=config.n_steps, **shared)
    return MonteCarloReturns(**shared)


def build_learner(config: OnPolicyConfig, loss: nn.Module) -> Learner:
    return Learner(
        loss,
        config.lr,
        optimizer=config.optimizer,
        eps=config.optimizer_eps,
        max_grad_norm=config.max_grad_norm,
        compile=bool(config.compile),
        cuda_graph=config.has_fixed_shapes,
        trace=config.has_fixed_shapes,
    )
