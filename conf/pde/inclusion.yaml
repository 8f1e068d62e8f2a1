# Steady heat through a plate with a round inclusion that conducts twenty times better.
unknowns: [T]
domain: {x: [-1, 1], y: [-1, 1]}
definitions:
  k: where(x^2 + y^2 < 0.25, 20, 1)
  far: x*(1 - 19/84/(x^2 + y^2))
equations:
  - (k*T_x)_x + (k*T_y)_y = 0
conditions:
  - T(x=-1) = far
  - T(x=1) = far
  - T(y=-1) = far
  - T(y=1) = far
exact: where(x^2 + y^2 < 0.25, 2*x/21, far)
