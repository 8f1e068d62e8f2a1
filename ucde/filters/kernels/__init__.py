"""The loops that Numba compiles, once for all equations. They allocate nothing: callers pass every array."""
