# The same posterior as bbb, trained with a perturbation of its own for each point.
name: flipout
