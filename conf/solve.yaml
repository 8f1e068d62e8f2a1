defaults:
  - config
  - _self_
  - ode: exp_decay
  - pde: null
  - launcher: null
  - sweeper: null
  - experiment: null
