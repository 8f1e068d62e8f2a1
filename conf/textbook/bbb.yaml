# Every weight from a fresh start, under the prior N(0, 1) and a preset noise.
method: {start: fresh, prior_mean: zero, prior_std: 1.0, noise: 0.01, points: 100, steps: 5000, learning_rate: 0.01}
