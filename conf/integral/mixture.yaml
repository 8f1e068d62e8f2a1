# A likelihood with three Gaussian modes, against a standard normal prior. Try rule=wsabi.
domain:
  x: {mean: 0, std: 1}
  y: {mean: 0, std: 1}
parameters: {a: 0.16, b: 0.09, c: 0.25}  # the modes' variances
integrand: >
  0.5/a*exp(-((x - 0.8)^2 + (y - 0.5)^2)/(2*a))
  + 0.3/b*exp(-((x + 0.9)^2 + (y - 0.3)^2)/(2*b))
  + 0.2/c*exp(-(x^2 + (y + 1)^2)/(2*c))
exact: >
  0.5/(1 + a)*exp(-0.89/(2*(1 + a)))
  + 0.3/(1 + b)*exp(-0.9/(2*(1 + b)))
  + 0.2/(1 + c)*exp(-1/(2*(1 + c)))
