"""Patches of a PDE: small networks on boxes that adapt in space and march in time."""
