"""Expressions of a solution, with intervals. They come from the functions that a `Posterior` draws."""
