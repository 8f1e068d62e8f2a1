# Bayes by Backprop: a Gaussian posterior over the weights.
name: bbb
