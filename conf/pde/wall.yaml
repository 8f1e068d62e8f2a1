# A brick wall under a daily swing of the outdoor temperature, in hours, metres, °C and W/m².
unknowns: [T]
domain: {t: [0, 24], x: [0, L]}
parameters: {L: 0.24, k: 0.8, rho_c: 1.5e6/3600}
definitions:
  outdoors: 4*(1 - cos(2*pi*t/24))
  q: -k*T_x
equations:
  - rho_c*T_t = -q_x
conditions:
  - T(t=0) = 20*x/L
  - T(x=0) = outdoors
  - T(x=L) = 20
quantities:
  loss: -q(x=L)
  energy_lost: integral(loss, t, 0, 24)
  least_loss: minimum(loss)
