# A harmonic oscillator, whose levels are 1, 3, 5, ... The one nearest to the starting value is found.
unknowns: [psi]
domain: {x: [-8, 8]}
solve_for: {E: 4.6}
equations:
  - -psi'' + x^2*psi = E*psi
conditions:
  - psi(-8) = 0
  - psi(8) = 0
  - integral(psi^2) = 1
quantities:
  spread: integral(x^2*psi^2)
