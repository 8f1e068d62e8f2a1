unknowns: [x]
domain: {t: [0, 8]}
extrapolate: {t: [0, 12]}
parameters: {r: 1.0, x0: 0.05}
equations:
  - x' = r*x*(1 - x)
conditions:
  - x(0) = x0
exact: {x: 1/(1 + (1/x0 - 1)*exp(-r*t))}
