"""The jobs as Python functions, free of Hydra and MLflow."""
