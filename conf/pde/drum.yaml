# A mode of a round drum. Sweep pde.solve_for.k for the others.
unknowns: [u]
domain: {x: [-1, 1], y: [-1, 1]}
shape:
  rim: x^2 + y^2 < 1
solve_for: {k: 2.3}
equations:
  - u_xx + u_yy + k^2*u = 0
conditions:
  - u(rim) = 0
  - integral(u^2) = 1
