# A pendulum of uncertain length. The swings drift apart, so the mean dies away although no single swing does.
unknowns: [angle]
domain: {t: [0, 8]}
parameters:
  g: 9.81
  L: {mean: 1, std: 0.1}
equations:
  - angle'' + g/L*sin(angle) = 0
conditions:
  - angle(0) = 1
  - angle'(0) = 0
