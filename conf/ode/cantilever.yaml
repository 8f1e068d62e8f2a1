# A steel beam, clamped at one end and free at the other, under its own weight. SI units.
unknowns: [w]
domain: {x: [0, L]}
parameters: {L: 4.0, E: 2.1e11, I: 8.0e-6, q: 200}
equations:
  - E*I*w'''' = -q
conditions:
  - w(0) = 0
  - w'(0) = 0
  - w''(L) = 0
  - w'''(L) = 0
exact: {w: -q*x^2*(6*L^2 - 4*L*x + x^2)/(24*E*I)}
