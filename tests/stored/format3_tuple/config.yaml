env:
  id: Blackjack-v1
  num_envs: 2
  options: {}
  watch: false
  reward_scale: 1.0
  wrappers: []
  transforms: []
  action_repeat: 1
  images: []
  grids: []
  integers: normalized
  normalize_observation: true
  observation_eps: 9.999999999999999e-23
  normalize_reward: true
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
  frames: 1
  frame_padding: repeat
eval:
  every: 0
  start: 0
  episodes: 10
  share: 1.0
  final_episodes: null
  actions: sampled
  max_steps: null
  gif_steps: 0
  gif_every: 0
  gif_every_episodes: 0
total_steps: 256
total_batches: null
milestones: []
target_return: null
seed: 0
run_dir: format3_tuple
init_from: null
checkpoint_seconds: 300.0
checkpoint_steps: 0
log_steps: 2000
curves_seconds: 60.0
device: cpu
compile: false
threads: 1
loggers: []
wandb_project: rlkit
gamma: 0.99
lr_end: 0.0
network:
  trunk: null
  inputs:
  - observation_0
  - observation_1
  - observation_2
  hidden:
  - 4
  activation: tanh
  shared: false
  log_std: 0.0
  scale_actions: true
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
workers:
  backend: none
  address: null
  ray_options: {}
  envs_per_worker: 1
  fragment_length: null
  max_lag: null
  spare: 0
  timeout: 300.0
  max_failures: 5
precision: fp32
acting_threads: 1
rollout_length: 32
episodes_per_batch: null
returns: n_step
gae_lambda: 0.95
n_steps: 32
optimizer: rmsprop
optimizer_eps: 1.0e-05
lr: 0.0007
entropy_coeff: 0.001
value_coeff: 0.5
value_loss: l2
normalize_advantage: false
max_grad_norm: 0.5
