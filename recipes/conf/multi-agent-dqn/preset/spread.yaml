# @package _global_
# Three agents cover three landmarks together. Try mixer=vdn or mixer=qmix.
env:
  id: vmas/simple_spread
  num_envs: 64
  reward_scale: 0.1
total_steps: 300_000
