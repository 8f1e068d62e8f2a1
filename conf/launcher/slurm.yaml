# One Slurm array task per job. Set MLFLOW_TRACKING_URI to a server that the nodes can reach.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    cpus_per_task: 1
    mem_gb: 4
  job:
    env_set:
      OMP_NUM_THREADS: ${oc.decode:"'${hydra.launcher.cpus_per_task}'"}
