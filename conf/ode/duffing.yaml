# An oscillator with a spring that stiffens.
unknowns: [u]
domain: {t: [0, 6]}
extrapolate: {t: [0, 9]}
parameters: {omega: 1.0, eps: 0.1}
equations:
  - u'' + omega^2*u + eps*u^3 = 0
conditions:
  - u(0) = 1
  - u'(0) = 0
