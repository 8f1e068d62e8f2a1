"""The commands: Hydra, MLflow, run folders and terminal output."""
