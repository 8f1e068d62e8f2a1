# The level of a drug that is injected every twelve hours, with one more dose at hour 30.
unknowns: [C]
domain: {t: [0, 70]}
parameters: {k: 0.12, dose: 5}
equations:
  - C' = -k*C + dose*dirac(mod(t, 12)) + 2*dirac(t - 30)
conditions:
  - C(0) = 0
quantities:
  exposure: integral(C)
