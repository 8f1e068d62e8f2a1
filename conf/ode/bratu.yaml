# Two solutions exist. Without `guess` the lower is found; a guess of height 4 finds the upper.
unknowns: [u]
domain: {x: [0, 1]}
parameters: {lambda: 1.0, height: 0}
equations:
  - u'' + lambda*exp(u) = 0
conditions:
  - u(0) = 0
  - u(1) = 0
guess: {u: height*sin(pi*x)}
