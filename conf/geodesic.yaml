defaults:
  - config
  - _self_
  - manifold: sphere
  - launcher: null
  - sweeper: null
  - experiment: null
