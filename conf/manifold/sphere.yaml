# The unit sphere, by longitude and latitude in radians.
coordinates: [longitude, latitude]
periodic: {longitude: 2*pi}
metric:
  - [cos(latitude)^2, 0]
  - [0, 1]
paths:
  - {from: [-1.3, 0.7], to: [1.4, 0.6]}
  - {from: [-1, -0.5], to: [1.2, 0.3]}
  - {from: [0, -0.6], velocity: [1.5, 0]}
