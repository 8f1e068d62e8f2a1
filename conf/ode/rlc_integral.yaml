# The current in a series circuit after a voltage is switched on. The capacitor's charge is a running integral.
unknowns: [I]
domain: {t: [0, 5]}
equations:
  - I' + 2*I + 5*integral(I(s), s, 0, t) = 1
conditions:
  - I(0) = 0
exact: {I: exp(-t)*sin(2*t)/2}
