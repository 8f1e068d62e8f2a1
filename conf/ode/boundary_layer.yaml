# Weak diffusion against a flow: the solution turns within eps of the right end.
unknowns: [y]
domain: {x: [0, 1]}
parameters: {eps: 0.005}
equations:
  - eps*y'' - y' = -1
conditions:
  - y(0) = 0
  - y(1) = 0
exact: {y: x - (exp((x - 1)/eps) - exp(-1/eps))/(1 - exp(-1/eps))}
