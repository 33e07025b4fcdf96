# @package _global_
# CartPole-v1. The default when no env is named.
env:
  id: CartPole-v1
  normalize_observation: false
  num_envs: 16
total_steps: 80_000
rollout_length: 64
epochs: 8
lr: 2e-3
gamma: 0.98
gae_lambda: 0.9
entropy_coeff: 0.0
