# The charge in a ringing circuit that a 5 V pulse strikes for two microseconds. SI units.
unknowns: [q]
domain: {t: [0, 1e-4]}
parameters: {L: 1e-3, R: 40, C: 1e-8, V: 5}
equations:
  - L*q'' + R*q' + q/C = V*(heaviside(t - 1e-5) - heaviside(t - 1.2e-5))
conditions:
  - q(0) = 0
  - q'(0) = 0
