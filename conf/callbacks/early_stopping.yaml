# Ends a descent whose loss has stopped falling.
_target_: pytorch_lightning.callbacks.EarlyStopping
monitor: loss
patience: 500
min_delta: 0
