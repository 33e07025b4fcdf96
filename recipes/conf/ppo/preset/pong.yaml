# @package _global_
# Pong from frame differences, without sticky actions.
env:
  id: ALE/Pong-v5
  num_envs: 32
  options:
    repeat_action_probability: 0.0
    size: [105, 80]
    actions: [0, 2, 3]
  crop: [17, 8, 0, 0]
  image_size: [80, 80]
  frames: 3
network:
  convolutions: [[16, 8, 4], [32, 4, 2]]
  hidden: [256]
  frame_diff: true
  pixel_scale: 0.015625
  pixel_offset: 87
eval:
  every: 0
total_steps: 350_000
rollout_length: 64
epochs: 3
lr: 1e-3
lr_end: 0.8
clip: 0.2
value_coeff: 0.25
