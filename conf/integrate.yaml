defaults:
  - config
  - _self_
  - integral: wiggle
  - launcher: null
  - sweeper: null
  - experiment: null
