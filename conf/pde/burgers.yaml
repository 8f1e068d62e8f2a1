unknowns: [u]
domain: {t: [0, 1], x: [-1, 1]}
extrapolate: {t: [0, 1.25]}
parameters: {nu: 0.01/pi}
equations:
  - u_t + u*u_x = nu*u_xx
conditions:
  - u(t=0) = -sin(pi*x)
  - u(x=-1) = 0
  - u(x=1) = 0
exact:  # Cole-Hopf
  u: >-
    -integral(sin(pi*(x - sqrt(4*nu*t)*z))*exp(-z^2 - cos(pi*(x - sqrt(4*nu*t)*z))/(2*pi*nu)), z, -12, 12)
    / integral(exp(-z^2 - cos(pi*(x - sqrt(4*nu*t)*z))/(2*pi*nu)), z, -12, 12)
