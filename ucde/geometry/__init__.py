"""Riemannian manifolds: shortest paths, the exponential and logarithm maps, and the Karcher mean."""
