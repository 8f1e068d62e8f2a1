# The textbook procedure with its four methods, on four ODEs and three seeds.
defaults:
  - textbook

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ode: exp_decay,squared_exp,duffing,lotka_volterra
      method: bbb,flipout,nlm,der
      seed: 0,1,2
