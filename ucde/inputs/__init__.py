"""Uncertain parameters: carried to the solution, or inferred from measurements, with either solver."""
