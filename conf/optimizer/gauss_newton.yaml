# Levenberg-Marquardt on the residual vector.
name: gauss_newton
