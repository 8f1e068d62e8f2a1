# The evidence for a straight line through four measurements, with normal priors on both coefficients. Try rule=wsabi.
domain:
  level: {mean: 0, std: 1}
  slope: {mean: 0, std: 1}
parameters: {noise: 0.3}
log_integrand: >
  -((level - 1.5*slope + 0.4)^2 + (level - 0.5*slope - 0.3)^2
  + (level + 0.5*slope - 0.7)^2 + (level + 1.5*slope - 1.6)^2)/(2*noise^2)
  - 2*log(2*pi*noise^2)
exact: >
  exp(-(3.3 - 2.2^2/(4 + noise^2) - 3.2^2/(5 + noise^2))/(2*noise^2))
  / (4*pi^2*noise^2*sqrt((4 + noise^2)*(5 + noise^2)))
