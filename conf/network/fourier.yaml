# Random Fourier features, then layers of tanh.
name: fourier
