# Search for the settings that minimise `objective`. The fixed seed lets a resumed search retrace its steps.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_jobs: 1
    sampler:
      seed: 0
