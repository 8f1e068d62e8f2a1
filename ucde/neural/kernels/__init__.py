"""Training on, and estimating the error of, an ODE whose integrals have kernels of both variables."""
