# @package _global_
# KungFuMaster on small cropped frames, without sticky actions.
env:
  id: ALE/KungFuMaster-v5
  options:
    repeat_action_probability: 0.0
  crop: [60, 30, 5, 0]
  image_size: [42, 42]
  reward_scale: 0.01
  reward_clip: 0
network:
  convolutions: [[32, 3, 2], [32, 3, 2], [32, 3, 2]]
  hidden: [128]
eval:
  every: 100_000
total_steps: 500_000
milestones: [5000, 10000]
optimizer: adam
lr_end: 0.5
