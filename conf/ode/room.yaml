# A room on a winter's day, in hours, °C and kW. The heating follows a timer.
unknowns: [T]
domain: {t: [0, 24]}
parameters: {capacity: 2, conductance: 0.15}
tables:
  T_out:
    of: [t]
    values: {t: [0, 3, 6, 9, 12, 15, 18, 21, 24], T_out: [1, -0.5, -1.5, 2, 6.5, 7, 3.5, 2, 0.5]}
definitions:
  heating: where(6 < t < 22, 3.25, 1.5)
  loss: conductance*(T - T_out(t))
equations:
  - capacity*T' = heating - loss
conditions:
  - T(0) = 18
quantities:
  loss: loss
  energy_lost: integral(loss)
  coldest: minimum(T)
  hours_warm: integral(where(T > 19, 1, 0))
