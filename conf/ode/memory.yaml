# Relaxation with a memory that fades as a power, under the forcing that makes it grow evenly. For `train` only.
unknowns: [u]
domain: {t: [0, 8]}
definitions:
  f: 1 + (2 + t)*log(1 + t) - t
equations:
  - u' = f - integral(u(s)/(1 + t - s), s, 0, t)
conditions:
  - u(0) = 1
exact: {u: 1 + t}
