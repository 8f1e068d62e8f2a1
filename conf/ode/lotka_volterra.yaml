# Prey u and predators v.
unknowns: [u, v]
domain: {t: [0, 6]}
extrapolate: {t: [0, 9]}
parameters: {alpha: 1.0, beta: 1.0, gamma: 1.0, delta: 1.0}
equations:
  - u' = alpha*u - beta*u*v
  - v' = -gamma*v + delta*u*v
conditions:
  - u(0) = 1.5
  - v(0) = 1
