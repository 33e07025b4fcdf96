env:
  id: ALE/Breakout-v5
  num_envs: 2
  options:
    noop_max: 30
    fire_reset: true
    maxpool: true
    life_loss: true
    grayscale: true
    repeat_action_probability: 0.0
    max_num_frames_per_episode: 1000
  watch: false
  reward_scale: 0.01
  wrappers: []
  transforms: []
  action_repeat: 1
  images:
  - pixels
  normalize_observation: false
  normalize_reward: false
  reward_clip: 0.0
  crop:
  - 60
  - 30
  - 5
  - 0
  image_size:
  - 20
  - 20
  grayscale: true
  frames: 4
  frame_padding: repeat
eval:
  every: 0
  start: 0
  episodes: 4
  final_episodes: 20
  max_steps: 10000
  gif_steps: 0
  gif_every: 0
  gif_every_episodes: 0
total_steps: 80
total_batches: null
milestones:
- 5000.0
- 10000.0
target_return: null
seed: 0
run_dir: format1_pixels
init_from: null
checkpoint_seconds: 300.0
checkpoint_steps: 0
log_steps: 2000
curves_seconds: 60.0
device: cpu
compile: false
threads: 2
gamma: 0.99
network:
  trunk: null
  inputs:
  - pixels
  hidden:
  - 8
  activation: tanh
  shared: true
  log_std: 0.0
  convolutions:
  - - 4
    - 4
    - 4
  frame_diff: false
  pixel_scale: 0.00392156862745098
  pixel_offset: 0
precision: fp32
acting_threads: 1
rollout_length: 5
episodes_per_batch: null
returns: n_step
gae_lambda: 0.95
n_steps: 5
optimizer: adam
optimizer_eps: 1.0e-05
lr: 0.0007
lr_end: 0.5
entropy_coeff: 0.01
value_coeff: 0.5
value_loss: l2
normalize_advantage: false
max_grad_norm: 0.5
