# Keeps checkpoints/last.ckpt in the run's folder. Resume from it with ckpt_path=.
_target_: pytorch_lightning.callbacks.ModelCheckpoint
every_n_epochs: 100
filename: last
save_last: true
enable_version_counter: false
