# Conditions hold exactly, through exponentials such as 1 - exp(t0 - t).
name: exp
