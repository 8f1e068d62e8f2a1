"""Gauss-Markov solvers."""
