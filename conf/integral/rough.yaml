# A cusp and a jump, which no smooth prior fits.
domain: {x: [0, 1]}
parameters: {cusp: 0.3, jump: 0.7}
integrand: sqrt(abs(x - cusp)) + heaviside(x - jump)/2
exact: 2/3*(cusp^1.5 + (1 - cusp)^1.5) + (1 - jump)/2
