# One fully connected network, with a choice of activation.
name: mlp
