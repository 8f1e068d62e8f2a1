unknowns: [u]
domain: {t: [0, 1], x: [0, 1]}
extrapolate: {t: [0, 1.5]}
parameters: {c: 1.0}
equations:
  - u_tt = c^2*u_xx
conditions:
  - u(t=0) = sin(pi*x) + sin(2*pi*x)/2
  - u_t(t=0) = 0
  - u(x=0) = 0
  - u(x=1) = 0
exact: {u: sin(pi*x)*cos(pi*c*t) + sin(2*pi*x)*cos(2*pi*c*t)/2}
