# @package _global_
# Pong in one env, with 10-step returns and a slow copy of the network that acts.
env:
  id: ALE/Pong-v5
  num_envs: 1
  options:
    repeat_action_probability: 0.0
    noop_max: 0
    fire_reset: false
    maxpool: false
  image_size: [105, 80]
  frames: 3
network:
  convolutions: [[16, 8, 4], [32, 4, 2]]
  hidden: [256]
  frame_diff: true
eval:
  every: 100_000
  gif_every_episodes: 50
total_steps: 3_000_000
rollout_length: 256
returns: n_step
n_steps: 10
epochs: 4
minibatch_size: 64
acting_rate: 0.1
lr: 2.5e-4
lr_end: 1.0
optimizer_eps: 1e-8
clip: 0.2
value_loss: smooth_l1
value_coeff: 1.0
normalize_advantage: false
max_grad_norm: null
