# Two phases separate. No closed form is known, so a run reports its band and estimated error only.
unknowns: [u]
domain: {t: [0, 1], x: [-1, 1]}
parameters: {d: 0.001}
equations:
  - u_t = d*u_xx + 5*(u - u^3)
conditions:
  - u(t=0) = x^2*cos(pi*x)
  - u(x=-1) = -1
  - u(x=1) = -1
