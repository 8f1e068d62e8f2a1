# The last layer in closed form, under the prior N(0, 1) and a preset noise.
method: {prior_mean: zero, prior_std: 1.0, noise: 0.01, points: 100}
