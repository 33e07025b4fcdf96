# @package _global_
# Tag in one env, with five actions at half strength and plain DQN for each role.
env:
  id: vmas/simple_tag
  num_envs: 1
  options:
    actions: axes
    movement_rate: 0.5
    # Only the catcher is paid. If all are, plain DQN can hardly tell whose action earned it.
    adversaries_share_rew: false
eval:
  every: 20_000
  epsilon: 0.05
total_steps: 300_000
seed: 123
checkpoint_steps: 10_000
rollout_length: 1
overlap: false
random_steps: 1000
gamma: 0.9
hidden: [50, 50]
double_dqn: false
n_steps: 1
loss: l2
lr_end: 1.0
max_grad_norm: null
updates: 1
minibatch_size: 64
replay_size: 10_000
target_every: 10_000
epsilon_end: 0.1
epsilon_steps: 100_000
