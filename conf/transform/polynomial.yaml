# Conditions hold exactly, through powers of t - t0.
name: polynomial
