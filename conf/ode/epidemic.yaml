# A population of a million, in days.
unknowns: [S, I, R]
domain: {t: [0, 90]}
parameters: {beta: 0.5, gamma: 0.2, N: 1e6, I0: 50}
equations:
  - S' = -beta*S*I/N
  - I' = beta*S*I/N - gamma*I
  - R' = gamma*I
conditions:
  - S(0) = N - I0
  - I(0) = I0
  - R(0) = 0
