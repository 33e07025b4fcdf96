# @package _global_
# Walking with a prosthetic leg in OpenSim, on worker processes. No step is dropped.
env:
  id: rlkit_plugins.envs.prosthetics:Prosthetics-v0
  num_envs: 8
  options:
    integrator_accuracy: 1e-3  # Two thirds of the time of the task's own 5e-5.
workers:
  backend: process
  fragment_length: 64
network:
  log_std: -0.7
  scale_actions: false  # Muscles start relaxed, not half tense.
eval:
  every: 100_000
  episodes: 4
total_steps: 1_000_000
rollout_length: 128
epochs: 10
minibatch_size: 256
lr: 5e-4
lr_end: 0.3
compile: false  # The simulator takes nearly all of the time.
