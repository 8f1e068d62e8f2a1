# L-BFGS on the squared residual.
name: lbfgs
