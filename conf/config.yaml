# What all jobs share. The defaults of the settings themselves come from ucde/settings/.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

figures: [png]  # any of png, pdf, svg
vtk: false  # write solution.vtu for ParaView, of a PDE in two or three variables of space
objective: null  # the metric that ranks a sweep and that Optuna minimises

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${token:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${token:}-sweep
  job:
    name: ucde
  callbacks:
    sweep:
      _target_: ucde.app.sweep.SweepCallback
  help:
    template: |
      usage: ucde ${hydra.job.config_name} [-m] [KEY=VALUE ...] [--cfg job]

      -m sweeps over values separated by commas. hydra.run.dir=DIR names the run's folder.

      == Choose with GROUP=NAME; your own files go in conf/GROUP/NAME.yaml ==

      $APP_CONFIG_GROUPS
      == Set with KEY=VALUE or KEY.PART=VALUE; null leaves the choice to the problem ==

      $CONFIG
