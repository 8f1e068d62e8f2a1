"""The error of an approximation, from its residual R: to first order it obeys the linearised equation L e = -R."""
