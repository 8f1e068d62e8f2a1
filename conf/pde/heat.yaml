unknowns: [u]
domain: {t: [0, 1], x: [0, 1]}
extrapolate: {t: [0, 1.5]}
parameters: {kappa: 0.4}
equations:
  - u_t = kappa*u_xx
conditions:
  - u(t=0) = sin(pi*x)
  - u(x=0) = 0
  - u(x=1) = 0
exact: {u: exp(-kappa*pi^2*t)*sin(pi*x)}
