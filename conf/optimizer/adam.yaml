# Adam on the squared residual.
name: adam
