unknowns: [u]
domain: {t: [0, 2]}
extrapolate: {t: [0, 4]}
parameters: {k: 1.0}
equations:
  - u' = -k*u
conditions:
  - u(0) = 1
exact: {u: exp(-k*t)}
