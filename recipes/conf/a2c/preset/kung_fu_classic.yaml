# @package _global_
# KungFuMaster on small cropped frames, with an update after every step.
env:
  id: ALE/KungFuMaster-v5
  num_envs: 10
  options:
    noop_max: 0
    fire_reset: false
    maxpool: false
    life_loss: false
  crop: [60, 30, 5, 0]
  image_size: [42, 42]
  frame_padding: zeros
  reward_scale: 0.01
  reward_clip: 0
network:
  convolutions: [[32, 3, 2], [32, 3, 2], [32, 3, 2]]
  hidden: [128]
eval:
  every: 25_000
  episodes: 3
total_steps: 1_000_000
milestones: [5000]
rollout_length: 1
optimizer: adam
optimizer_eps: 1e-8
lr: 1e-4
lr_end: 1.0
value_coeff: 1.0
max_grad_norm: null
