"""The first stage: networks, the transforms that enforce conditions, and their training."""
