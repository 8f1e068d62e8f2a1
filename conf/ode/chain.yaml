# A hanging chain of given length. The number a is its horizontal tension over its weight per length.
unknowns: [y]
domain: {x: [-1, 1]}
parameters: {length: 3}
solve_for: {a: 1}
definitions:
  stretch: sqrt(1 + (y')^2)
equations:
  - a*y'' = stretch
conditions:
  - y(-1) = 0
  - y(1) = 0
  - integral(stretch) = length
quantities:
  sag: -y(0)
