# @package _global_
# Pong from frame differences, without sticky actions. Stops once it wins nearly every point.
env:
  id: ALE/Pong-v5
  num_envs: 32
  options:
    repeat_action_probability: 0.0
    size: [105, 80]
  crop: [17, 8, 0, 0]  # The playing field, without the score.
  image_size: [80, 80]
  frames: 2
network:
  convolutions: [[16, 8, 4], [32, 4, 2]]
  hidden: [256, 256]
  frame_diff: true
  pixel_offset: 87  # The grey level of the field.
  pixel_scale: 0.015625
eval:
  start: 270_000  # Before that, games are long and cannot reach the target.
  every: 30_000
total_steps: 560_000  # A seed that learns quickly stops at the target long before this.
target_return: 19
rollout_length: 64
epochs: 3
gamma: 0.985  # A shorter horizon learns to return the ball sooner, but often not to win a rally.
lr: 1e-3
lr_end: 0.0625
clip: 0.2
entropy_coeff: 0.015
value_coeff: 1.0
