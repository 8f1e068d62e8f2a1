# A band from the network's residual, carried through the linearised equation.
name: residual
