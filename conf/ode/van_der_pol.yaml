unknowns: [u]
domain: {t: [0, 8]}
extrapolate: {t: [0, 10]}
parameters: {mu: 1.0}
equations:
  - u'' = mu*(1 - u^2)*u' - u
conditions:
  - u(0) = 2
  - u'(0) = 0
