# @package _global_
# The same task on 24 workers, 8 of them spare: the steps of the last 8 to finish are dropped.
env:
  id: rlkit_plugins.envs.prosthetics:Prosthetics-v0
  num_envs: 24
  options:
    integrator_accuracy: 5e-5
workers:
  backend: process  # For a cluster, add workers.backend=ray workers.address=HOST:PORT.
  spare: 8
network:
  scale_actions: false
eval:
  every: 100_000
  episodes: 4
total_steps: 1_000_000
seed: 6730
rollout_length: 128
epochs: 4
minibatch_size: 1_000_000  # The whole batch, however many workers there are.
lr: 3e-4
lr_end: 1.0
entropy_coeff: 0.001
clip: 0.2
