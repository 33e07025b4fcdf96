env:
  id: Pendulum-v1
  num_envs: 2
  options: {}
  normalize_observation: true
  normalize_reward: true
  reward_scale: 1.0
  reward_clip: 0.0
  crop:
  - 0
  - 0
  - 0
  - 0
  image_size:
  - 84
  - 84
  grayscale: true
  frames: 4
  frame_padding: repeat
network:
  hidden:
  - 4
  activation: tanh
  shared: false
  log_std: 0.0
  convolutions:
  - - 32
    - 8
    - 4
  - - 64
    - 4
    - 2
  - - 64
    - 3
    - 1
  frame_diff: false
  pixel_scale: 0.00392156862745098
  pixel_offset: 0
eval:
  every: 0
  start: 0
  episodes: 10
  final_episodes: 20
  max_steps: 10000
  gif_steps: 0
total_steps: 256
target_return: null
seed: 0
run_dir: pendulum
init_from: null
checkpoint_seconds: 300.0
device: cpu
compile: false
precision: fp32
threads: 1
acting_threads: 1
gamma: 0.99
rollout_length: 64
epochs: 10
minibatch_size: 256
lr: 0.0006
lr_end: 0.0
clip: 0.2
clip_end: 1.0
gae_lambda: 0.95
entropy_coeff: 0.0
value_coeff: 0.5
value_loss: l2
clip_value: null
normalize_advantage: true
max_grad_norm: 0.5
target_kl: null
