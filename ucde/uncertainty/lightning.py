"""The one training loop: a Lightning module that takes the stages' steps on the device that its Trainer gives it."""

import itertools
import logging
import os
import warnings
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

import pytorch_lightning as lightning
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from ucde.errors import InputError
from ucde.report import Observer, Step
from ucde.uncertainty.signals import own_signals

Result = TypeVar("Result")


class TwoStageModule(lightning.LightningModule, Generic[Result]):
    """Each stage brings its own optimiser and its own points, so optimisation is manual and batches are empty."""

    def __init__(
        self, stages: Callable[[torch.device], Generator[Step, None, Result]], observer: Observer | None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.stages, self.observer = stages, observer
        self.steps: Generator[Step, None, Result] | None = None
        self.outcome: list[Result] = []
        self.restore_signals: Callable[[], None]

    def on_train_start(self) -> None:
        self.restore_signals()

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, *_: Any) -> None:
        if self.outcome:
            return
        self.steps = self.steps or self.stages(self.device)
        try:
            step = next(self.steps)
        except StopIteration as finished:
            self.outcome.append(finished.value)
            self.trainer.should_stop = True
        else:
            if self.observer:
                self.observer(step)


def _hardware(device: str) -> dict[str, Any]:
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return {"accelerator": "cpu", "devices": 1}
    index = int(device.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(f"device: {device} is not available on this machine; use device=auto or device=cpu")
    return {"accelerator": "cuda", "devices": [index]}


def fit(
    stages: Callable[[torch.device], Generator[Step, None, Result]], device: str, observer: Observer | None
) -> Result:
    module = TwoStageModule(stages, observer)
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), own_signals() as module.restore_signals:
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            # One device and a plain environment: left alone, Lightning starts DDP on every GPU or under Slurm.
            trainer = lightning.Trainer(
                **_hardware(device),
                plugins=[LightningEnvironment()],
                barebones=True,
                max_epochs=1,
                default_root_dir=os.devnull,  # under Slurm, Lightning loads any hpc_ckpt_*.ckpt that it finds there
            )
            trainer.fit(module, train_dataloaders=itertools.count())
    finally:
        logger.setLevel(level)
        if module.steps:
            module.steps.close()
    return module.outcome[0]
