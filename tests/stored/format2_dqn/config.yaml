env:
  id: vmas/simple_tag
  num_envs: 2
  options:
    max_steps: 9
    groups:
      adversary:
      - adversary_0
      - adversary_1
      - adversary_2
      agent:
      - agent_0
    physics: auto
  watch: false
  reward_scale: 1.0
  frames: 1
eval:
  every: 0
  start: 0
  episodes: 128
  final_episodes: 20
  max_steps: 10000
  gif_steps: 0
  gif_every: 0
  gif_every_episodes: 0
  epsilon: 0.0
total_steps: 64
total_batches: null
milestones: []
target_return: null
seed: 0
run_dir: format2
init_from: null
checkpoint_seconds: 300.0
checkpoint_steps: 0
log_steps: 32
curves_seconds: 60.0
device: cpu
compile: false
threads: 1
loggers: []
wandb_project: rlkit
gamma: 0.95
lr_end: 0.1
hidden:
- 4
shared: true
mixer: none
double_dqn: true
n_steps: 3
loss: smooth_l1
lr: 0.001
max_grad_norm: 10.0
updates: 1
minibatch_size: 4
replay_size: 16
replay_unit: null
prioritized: true
target_every: 5000
target_rate: 1.0
random_share: 0.0
epsilon_start: 1.0
epsilon_end: 0.05
epsilon_steps: 20
rollout_length: 8
random_steps: 16
per_group: {}
