# Steady flow past a cylinder at Reynolds number 20: test 2D-1 of Schäfer and Turek (1996).
unknowns: [u, v, p]
domain: {x: [0, 2.2], y: [0, 0.41]}
parameters: {nu: 1e-3}
shape:
  body: (x - 0.2)^2 + (y - 0.2)^2 > 0.05^2
equations:
  - u*u_x + v*u_y + p_x = nu*(u_xx + u_yy)
  - u*v_x + v*v_y + p_y = nu*(v_xx + v_yy)
  - u_x + v_y = 0
conditions:
  - u(x=0) = 1.2*y*(0.41 - y)/0.41^2
  - v(x=0) = 0
  - u(y=0) = 0
  - v(y=0) = 0
  - u(y=0.41) = 0
  - v(y=0.41) = 0
  - u(body) = 0
  - v(body) = 0
  - nu*u_x(x=2.2) = p(x=2.2)
  - v_x(x=2.2) = 0
quantities:
  drag: 500*integral(p*n_x - nu*u_n, body)
  drop: p(x=0.15, y=0.2) - p(x=0.25, y=0.2)
