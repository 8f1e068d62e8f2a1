"""Patches in one variable: an ODE's windows, each of which starts exactly where the last one ended."""
