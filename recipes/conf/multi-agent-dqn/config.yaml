defaults:
  - schema
  - _self_
  - preset: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The run folder is ours, so Hydra writes none of its own.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs
    subdir: .
