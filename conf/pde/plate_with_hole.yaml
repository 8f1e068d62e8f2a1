# A steel plate in tension, with a hole. By symmetry a quarter will do. SI units, plane stress.
unknowns: [u, v]
domain: {x: [0, 0.2], y: [0, 0.1]}
parameters: {E: 2e11, nu: 0.3, load: 1e7, radius: 0.02}
shape:
  hole: x^2 + y^2 > radius^2
definitions:
  sxx: E/(1 - nu^2)*(u_x + nu*v_y)
  syy: E/(1 - nu^2)*(v_y + nu*u_x)
  sxy: E/(2*(1 + nu))*(u_y + v_x)
equations:
  - (sxx)_x + (sxy)_y = 0
  - (sxy)_x + (syy)_y = 0
conditions:
  - u(x=0) = 0
  - sxy(x=0) = 0
  - v(y=0) = 0
  - sxy(y=0) = 0
  - sxx(x=0.2) = load
  - sxy(x=0.2) = 0
  - syy(y=0.1) = 0
  - sxy(y=0.1) = 0
  - sxx(hole)*n_x + sxy(hole)*n_y = 0
  - sxy(hole)*n_x + syy(hole)*n_y = 0
quantities:
  concentration: maximum(sxx, hole)/load
