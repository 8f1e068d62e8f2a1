# A steel beam on two supports, with a load at one point. SI units.
unknowns: [w]
domain: {x: [0, L]}
parameters: {L: 4.0, EI: 1.68e6, P: 5000, a: 1.5}
equations:
  - EI*w'''' = -P*dirac(x - a)
conditions:
  - w(0) = 0
  - w''(0) = 0
  - w(L) = 0
  - w''(L) = 0
quantities:
  moment: EI*w''
  sag: -minimum(w)
exact: {w: "-P*min(x, a)*(L - max(x, a))*(L^2 - min(x, a)^2 - (L - max(x, a))^2)/(6*L*EI)"}
