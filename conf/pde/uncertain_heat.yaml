# A cooling rod of uncertain diffusivity.
unknowns: [u]
domain: {t: [0, 1], x: [0, 1]}
parameters:
  kappa: {mean: 0.2, std: 0.05, distribution: lognormal}
equations:
  - u_t = kappa*u_xx
conditions:
  - u(t=0) = sin(pi*x)
  - u(x=0) = 0
  - u(x=1) = 0
