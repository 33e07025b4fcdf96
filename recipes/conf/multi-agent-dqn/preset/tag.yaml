# @package _global_
# Three chasers and one prey. The default when no env is named.
env:
  id: vmas/simple_tag
  num_envs: 256
  reward_scale: 0.1
eval:
  every: 400_000
total_steps: 1_500_000
gamma: 0.9
hidden: [64, 64, 64]
mixer: vdn  # All chasers are paid for each catch, so one alone cannot tell what it earned.
lr: 3e-3
lr_end: 0.02
updates: 20
minibatch_size: 128
epsilon_end: 0.02
epsilon_steps: 200_000
per_group:
  agent:
    hidden: [64, 64]
    mixer: none
    updates: 8
    # Chasers that meet only a good prey seldom catch it, and never learn to stay on it.
    random_share: 0.75
