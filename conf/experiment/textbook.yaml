# The procedure of Graf, Flores, Protopapas and Pichara, "Uncertainty Quantification in Neural Differential Equations".
defaults:
  - override /textbook: ${method}
  - override /network: mlp
  - override /optimizer: adam

scaling: false
network: {width: 32, depth: 2}
optimizer: {epochs: 10000, learning_rate: 0.01, schedule: cosine}
collocation: {points: 100, adaptive: false}
