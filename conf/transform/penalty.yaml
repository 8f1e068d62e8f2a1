# Conditions are a term of the loss.
name: penalty
