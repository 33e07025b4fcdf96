"""Deep Q-learning for each group of agents in a VMAS scenario: alone, by VDN or by QMIX."""

from typing import Any

from rlkit_plugins.recipes.launch import launch
from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.training import (
    DQNConfig,
    Overlap,
    Run,
    Team,
    build_multi_agent_env,
    build_q_model,
    prepare,
)


def train(config: DQNConfig) -> dict[str, Any]:
    """Train every group, write the run folder, and return the summary."""
    cfg = prepare(config)
    env = build_multi_agent_env(cfg)
    model = build_q_model(cfg, env)
    teams = [Team(cfg, model, group) for group in env.group_map]
    overlap = Overlap(model, [team.learner for team in teams], bool(cfg.overlap))
    collector = RolloutCollector(
        env,
        overlap.acting.policy,
        frames_per_batch=cfg.batch_size,
        total_frames=cfg.total_steps,
        cuda_graph=True,
    )

    with Run(cfg, model=model, env=env, learner=teams) as run:
        for batch in run.batches(collector, meanwhile=overlap.start):
            step = run.step + batch.numel()
            for team in teams:
                team.remember(batch)
                if step >= cfg.random_steps:
                    team.learner.set_lr(run.schedule(team.config.lr, team.config.lr_end))
                    team.learn()
                    team.update_targets(step)
            run.record(batch, {k: x for team in teams for k, x in team.read_stats().items()})
            for team in teams:
                team.explore(step)
    return run.summary


def main() -> None:
    launch(train, DQNConfig, "multi-agent-dqn", default_preset="tag")


if __name__ == "__main__":
    main()
