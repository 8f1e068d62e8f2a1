"""Hydra configuration and the built-in problem files."""
