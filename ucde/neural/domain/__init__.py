"""Where the residual is sampled."""
