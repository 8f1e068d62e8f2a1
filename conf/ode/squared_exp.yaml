unknowns: [u]
domain: {t: [0, 2]}
extrapolate: {t: [0, 3]}
equations:
  - u' = -2*t*u
conditions:
  - u(0) = 1
exact: {u: exp(-t^2)}
