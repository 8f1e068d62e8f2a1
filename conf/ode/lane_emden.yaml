# A polytropic star of index 5. The coefficient 2/r is singular at the centre.
unknowns: [theta]
domain: {r: [0, 10]}
equations:
  - theta'' + 2/r*theta' + theta^5 = 0
conditions:
  - theta(0) = 1
  - theta'(0) = 0
exact: {theta: 1/sqrt(1 + r^2/3)}
