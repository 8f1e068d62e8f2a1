# The matter density of the Lambda-CDM universe against redshift.
unknowns: [x]
domain: {z: [0, 3]}
extrapolate: {z: [0, 6]}
parameters: {x0: 0.2}
equations:
  - x' = 3*x/(1 + z)
conditions:
  - x(0) = x0
exact: {x: x0*(1 + z)^3}
