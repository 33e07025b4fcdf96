"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from typing import Any

from rlkit_plugins.recipes.launch import launch
from rlkit_plugins.objectives import FusedA2CLoss
from rlkit_plugins.training import (
    A2CConfig,
    Run,
    build_advantage,
    build_collector,
    build_env,
    build_learner,
    build_model,
    prepare,
)


def train(config: A2CConfig) -> dict[str, Any]:
    """Train an agent, write its run folder, and return the summary."""
    cfg = prepare(config)
    env = build_env(cfg)
    model = build_model(cfg, env)
    collector = build_collector(cfg, env, model.policy)
    advantage = build_advantage(cfg, model.critic)
    loss = FusedA2CLoss(
        model.actor,
        model.critic,
        entropy_coeff=cfg.entropy_coeff,
        critic_coeff=cfg.value_coeff,
        loss_critic_type=cfg.value_loss,
        normalize_advantage=cfg.normalize_advantage,
    )
    learner = build_learner(cfg, loss)

    with Run(cfg, model=model, env=env, learner=learner) as run:
        for batch in run.batches(collector):
            learner.set_lr(lr := run.schedule(cfg.lr, cfg.lr_end))
            learner.step(advantage(batch))
            run.record(batch, learner.read_stats() | {"lr": lr})
    return run.summary


def main() -> None:
    launch(train, A2CConfig, "a2c", default_preset="cartpole")


if __name__ == "__main__":
    main()
