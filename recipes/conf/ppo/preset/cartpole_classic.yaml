# @package _global_
# CartPole-v0 with no critic, on the undiscounted returns of 50 whole episodes a round.
env:
  id: CartPole-v0
  num_envs: 10
  normalize_observation: false
  normalize_reward: false
network:
  hidden: [32, 32]
eval:
  every: 50_000
  actions: greedy  # At this low rate, the sampled policy stays noisy long after the task is solved.
total_batches: 1000
total_steps: 10_000_000  # As many as those rounds can hold.
milestones: [195]
episodes_per_batch: 50
critic: false
gamma: 1.0
epochs: 1
minibatches: 10
minibatch_size: 512
lr: 1e-4
lr_end: 1.0
optimizer_eps: 1e-8
entropy_coeff: 0.0
normalize_advantage: false
max_grad_norm: null
compile: false
