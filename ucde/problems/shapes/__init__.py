"""Shapes within the box: what is inside, and quadrature on it and on its boundaries."""
