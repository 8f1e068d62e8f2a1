unknowns: [u]
domain: {x: [0, 1], y: [0, 1]}
equations:
  - -u_xx - u_yy = 5*pi^2*sin(pi*x)*sin(2*pi*y)
conditions:
  - u(x=0) = 0
  - u(x=1) = 0
  - u(y=0) = 0
  - u(y=1) = 0
exact: {u: sin(pi*x)*sin(2*pi*y)}
