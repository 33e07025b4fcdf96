# @package _global_
# Three chasers and one prey. The default when no env is named.
env:
  id: vmas/simple_tag
  num_envs: 256
  reward_scale: 0.1
total_steps: 2_000_000
eval:
  every: 400_000
minibatch_size: 512
