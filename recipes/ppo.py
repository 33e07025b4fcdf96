"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.objectives import GAE, FusedPPOLoss
from rlkit_plugins.recipes.launch import launch
from rlkit_plugins.training import Learner, PPOConfig, Run, build_env, build_model, prepare


def train(config: PPOConfig) -> dict[str, Any]:
    """Train an agent, write its run folder, and return the summary."""
    cfg = prepare(config)
    env = build_env(cfg)
    model = build_model(cfg, env)
    collector = RolloutCollector(
        env,
        model.policy,
        frames_per_batch=cfg.env.num_envs * cfg.rollout_length,
        total_frames=cfg.total_steps,
        compact=True,
        cuda_graph=True,
        num_threads=cfg.acting_threads,
    )
    advantage = GAE(
        gamma=cfg.gamma, lmbda=cfg.gae_lambda, value_network=model.critic, skip_existing=True
    )
    loss = FusedPPOLoss(
        model.actor,
        model.critic,
        clip_epsilon=cfg.clip,
        entropy_coeff=cfg.entropy_coeff,
        critic_coeff=cfg.value_coeff,
        loss_critic_type=cfg.value_loss,
        clip_value=cfg.clip_value,
        normalize_advantage=cfg.normalize_advantage,
    )
    learner = Learner(
        loss, eps=1e-5, max_grad_norm=cfg.max_grad_norm, compile=bool(cfg.compile), cuda_graph=True
    )

    with Run(cfg, model=model, env=env, learner=learner) as run:
        for batch in collector:
            batch = advantage(batch)
            learner.set_lr(lr := run.schedule(cfg.lr, cfg.lr_end))
            loss.clip_epsilon = clip = run.schedule(cfg.clip, cfg.clip_end)
            for epoch in range(1, cfg.epochs + 1):
                for minibatch in learner.minibatches(batch, cfg.minibatch_size):
                    learner.step(minibatch)
                stats = learner.read_stats() | {"epochs": epoch, "lr": lr, "clip": clip}
                if cfg.target_kl is not None and stats["kl"] > cfg.target_kl:
                    break
            run.record(batch, stats)
            if run.reached_target:
                break
    return run.summary


def main() -> None:
    launch(train, PPOConfig, "ppo", default_preset="cartpole")


if __name__ == "__main__":
    main()
