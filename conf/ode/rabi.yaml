# The amplitudes of an atom's two levels under a laser that is a little off resonance.
unknowns: [g, e]
domain: {t: [0, 10]}
parameters: {Omega: 2, Delta: 1, W: sqrt(Omega^2 + Delta^2)}
equations:
  - i*g' = Delta*g/2 + Omega*e/2
  - i*e' = Omega*g/2 - Delta*e/2
conditions:
  - g(0) = 1
  - e(0) = 0
quantities:
  excited: abs(e)^2
exact:
  g: cos(W*t/2) - i*Delta*sin(W*t/2)/W
  e: -i*Omega*sin(W*t/2)/W
