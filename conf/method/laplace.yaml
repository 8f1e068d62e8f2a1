# A linearised Laplace posterior on the residual likelihood.
name: laplace
