# A soliton of the nonlinear Schrödinger equation, on a ring so wide that its tails do not meet.
unknowns: [h]
domain: {t: [0, 3], x: [-20, 20]}
parameters: {v: pi/4}
equations:
  - i*h_t + h_xx/2 + abs(h)^2*h = 0
conditions:
  - h(t=0) = sech(x)*exp(i*v*x)
  - h(x=-20) = h(x=20)
quantities:
  mass: integral(abs(h(t=3))^2)
