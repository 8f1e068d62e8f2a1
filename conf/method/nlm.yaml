# Bayesian linear regression on the last layer's features.
name: nlm
