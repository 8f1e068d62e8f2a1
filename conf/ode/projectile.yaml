# A ball thrown against the drag of the air, in metres and seconds.
unknowns: [x, y]
domain: {t: [0, 5]}
parameters: {g: 9.81, drag: 0.006, v0: 30, angle: 40}
definitions:
  v: sqrt((x')^2 + (y')^2)
equations:
  - x'' = -drag*v*x'
  - y'' = -drag*v*y' - g
conditions:
  - x(0) = 0
  - y(0) = 0
  - x'(0) = v0*cos(angle*pi/180)
  - y'(0) = v0*sin(angle*pi/180)
quantities:
  speed: v
  height: maximum(y)
  flight: first(y < 0)
  reach: x(flight)
