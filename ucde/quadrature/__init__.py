"""Bayesian quadrature."""
