# @package _global_
# Pong from frame differences, without sticky actions.
env:
  id: ALE/Pong-v5
  num_envs: 16
  options:
    repeat_action_probability: 0.0
    size: [42, 40]
    actions: [0, 2, 3]
  crop: [7, 3, 0, 0]
  image_size: [32, 40]
  frames: 3
network:
  convolutions: [[16, 4, 2], [32, 4, 2]]
  hidden: [256]
  frame_diff: true
  pixel_scale: 0.03125
  pixel_offset: 87
eval:
  every: 0
total_steps: 200_000
rollout_length: 64
epochs: 3
lr: 1.2e-3
lr_end: 0.0
clip: 0.2
value_coeff: 0.25
