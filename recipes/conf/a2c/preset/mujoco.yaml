# @package _global_
# A2C for MuJoCo. env.id picks the task.
env:
  id: HalfCheetah-v5
network:
  log_std: -1.0
returns: gae
