# The spread of independently trained networks.
name: ensemble
