# Ground that is slow to cross near the origin, by an uncertain amount. The quickest way leads around it.
coordinates: [x, y]
parameters:
  height: {mean: 6, std: 3, distribution: lognormal}
metric:
  - [1 + height*exp(-x^2 - y^2), 0]
  - [0, 1 + height*exp(-x^2 - y^2)]
paths:
  - {from: [-3, 0.5], to: [3, 0.5]}
