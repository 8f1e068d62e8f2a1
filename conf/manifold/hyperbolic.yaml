# The hyperbolic half-plane, whose geodesics are semicircles, and the mean of five points in it.
coordinates: [x, y]
metric:
  - [1/y^2, 0]
  - [0, 1/y^2]
paths:
  - {from: [-3, 0.3], to: [3, 0.3]}
points: [[-2, 0.5], [-1, 2.2], [0.2, 0.4], [1.5, 1.8], [2.2, 0.7]]
mean: true
