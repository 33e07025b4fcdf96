"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any

from rlkit_plugins.recipes.launch import launch
from rlkit_plugins.modules import SlowCopy
from rlkit_plugins.objectives import FusedPPOLoss
from rlkit_plugins.training import (
    PPOConfig,
    Run,
    build_advantage,
    build_collector,
    build_env,
    build_learner,
    build_model,
    prepare,
)


def train(config: PPOConfig) -> dict[str, Any]:
    """Train an agent, write its run folder, and return the summary."""
    cfg = prepare(config)
    env = build_env(cfg)
    model = build_model(cfg, env)
    acting = SlowCopy(model, cfg.acting_rate)  # At the default rate of 1, the model itself.
    collector = build_collector(cfg, env, acting.network.policy)
    advantage = build_advantage(cfg, acting.network.critic)
    loss = FusedPPOLoss(
        model.actor,
        model.critic,
        clip_epsilon=cfg.clip,
        entropy_coeff=cfg.entropy_coeff,
        critic_coeff=cfg.value_coeff if cfg.critic else None,
        loss_critic_type=cfg.value_loss,
        clip_value=cfg.clip_value,
        normalize_advantage=cfg.normalize_advantage,
    )
    learner = build_learner(cfg, loss)

    with Run(cfg, model=model, env=env, learner=learner, acting=acting.network) as run:
        for batch in collector:
            batch = advantage(batch)
            learner.set_lr(lr := run.schedule(cfg.lr, cfg.lr_end))
            loss.clip_epsilon = clip = run.schedule(cfg.clip, cfg.clip_end)
            for epoch in range(1, cfg.epochs + 1):
                for minibatch in learner.minibatches(batch, cfg.minibatch_size, cfg.minibatches):
                    learner.step(minibatch)
                stats = learner.read_stats() | {"epochs": epoch, "lr": lr, "clip": clip}
                if cfg.target_kl is not None and stats["kl"] > cfg.target_kl:
                    break
            acting.update()
            run.record(batch, stats)
            if run.finished:
                break
    return run.summary


def main() -> None:
    launch(train, PPOConfig, "ppo", default_preset="cartpole")


if __name__ == "__main__":
    main()
