# Jobs side by side on this machine. The cores are divided among the workers.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    batch_size: 1
