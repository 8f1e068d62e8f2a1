# Smooth, with no closed form. `exact` is from adaptive quadrature at 30 digits.
domain: {x: [-3, 3]}
integrand: exp(-sin(3*x)^2 - x^2)
exact: 1.1433287777179366
