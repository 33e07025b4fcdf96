# @package _global_
# CartPole-v1. The default when no env is named.
env:
  id: CartPole-v1
  normalize_observation: false
total_steps: 200_000
