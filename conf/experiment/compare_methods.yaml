# The four two-stage methods on four ODEs and on Burgers' equation. `ode` also finds a PDE, so one sweep holds both.
defaults:
  - override /method: bbb

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ode: exp_decay,squared_exp,duffing,lotka_volterra,burgers
      method: bbb,flipout,nlm,der
