# @package _global_
# The usual PPO settings for MuJoCo, with less noise at first. env.id picks the task.
env:
  id: HalfCheetah-v5
network:
  log_std: -1.0
minibatch_size: 64
lr: 3e-4
