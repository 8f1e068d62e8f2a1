# Exponential decay with an uncertain rate and starting value.
unknowns: [u]
domain: {t: [0, 3]}
parameters:
  k: {mean: 1, std: 0.3, distribution: lognormal}
  a: {low: 1.8, high: 2.2}
equations:
  - u' = -k*u
conditions:
  - u(0) = a
