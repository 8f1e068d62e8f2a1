"""The Lightning module, which owns each descent's parameters and optimiser in turn, and the Trainers that run it."""

import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.environments import LightningEnvironment

from ucde.errors import InputError
from ucde.neural.optimizers.descent import Descent, Training, Values
from ucde.neural.randomness import seeded
from ucde.posterior import Posterior
from ucde.report import Log
from ucde.settings.targets import Target, blamed_on
from ucde.settings.train import TrainSettings
from ucde.uncertainty import checkpoints
from ucde.uncertainty.signals import own_signals

REPORTS_PER_BATCH = 50  # where nothing watches single epochs. A batch costs Lightning as much as a small step


class TwoStageModule(lightning.LightningModule):
    """`model` and the optimiser are those of the descent at hand. Each brings its own points, so batches are empty.

    If callbacks watch, an epoch is one step and each descent has a Trainer of its own. Otherwise one runs them all.
    """

    def __init__(self, stages: Training[Posterior], record: Log, device: torch.device, settings: TrainSettings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.stages, self.record, self.place, self.settings = stages, record, device, settings
        self.model: torch.nn.Module | None = None
        self.descent: Descent | None = None  # being trained
        self.upcoming: Descent | None = None  # which the stages last handed over
        self.number = 0  # of `descent`, counted through both stages
        self.journal: list[dict[str, Any]] = []
        self.mark = record.mark()  # after the last step of `descent`
        self.identity: dict[str, str] = {}
        self.posterior: Posterior | None = None
        self.restore_signals: Callable[[], None]

    @property
    def stage(self) -> str:
        return self.record.stage

    def run_to_next_descent(self) -> None:
        if self.descent and self.settings.is_watched:
            self.journal.append(checkpoints.entry_of(self.descent, self.number))
        try:
            while not isinstance(handed := next(self.stages), Descent):
                self.record.add(handed)
            self.upcoming = handed
        except StopIteration as finished:
            self.upcoming, self.posterior = None, finished.value

    def take_up(self) -> Descent:
        assert self.upcoming
        if self.upcoming is not self.descent:
            self.descent, self.number = self.upcoming, self.number + 1
            self.model = self.descent.model.to(self.place, torch.float64)
        return self.upcoming

    def configure_optimizers(self) -> Any:
        if self.descent is None:
            return None
        return [self.descent.optimizer], [self.descent.schedule] if self.descent.schedule else []

    def training_step(self, *_: Any) -> None:
        stage, values = self._one_epoch() if self.settings.is_watched else self._many_epochs()
        for name, value in values.items():
            self.log(name, value, prog_bar=True, batch_size=1)
            self.log(f"{stage}/{name}", value, batch_size=1)

    def _advance(self, descent: Descent, optimizer: Any, most: int) -> tuple[str, Values]:
        stage, before = self.stage, descent.taken
        values = descent.advance(optimizer, most)
        self.record.add(values, descent.taken - before)
        self.mark = self.record.mark()
        if descent.is_paused:
            self.run_to_next_descent()
        return stage, values

    def _one_epoch(self) -> tuple[str, Values]:
        assert self.descent
        reported = self._advance(self.descent, self.optimizers(), 1)
        self.trainer.should_stop |= self.upcoming is not self.descent
        return reported

    def _many_epochs(self) -> tuple[str, Values]:
        if not self.number and not self.posterior:
            self.run_to_next_descent()
        reported: tuple[str, Values] = self.stage, {}
        for _ in range(REPORTS_PER_BATCH):
            if not self.upcoming:
                self.trainer.should_stop = True
                break
            descent = self.take_up()
            self.trainer.optimizers = [descent.optimizer]
            reported = self._advance(descent, descent.optimizer, descent.stride)
        return reported

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if limit := self.settings.trainer.gradient_clip_val:
            self.clip_gradients(optimizer, limit, "norm")  # type: ignore[arg-type]

    def on_train_start(self) -> None:
        self.restore_signals()

    def on_train_end(self) -> None:
        self.model = None  # a Trainer moves its module to the CPU when it ends

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.descent
        is_open = self.upcoming is self.descent
        checkpoint[checkpoints.KEY] = {
            "identity": self.identity,
            "journal": [*self.journal, checkpoints.entry_of(self.descent, self.number)] if is_open else self.journal,
            "log": self.record.state(self.mark),
            "random": [torch.get_rng_state(), *([torch.cuda.get_rng_state(self.place)] if self.on_gpu else [])],
        }

    def replay(self, checkpoint: checkpoints.Checkpoint) -> None:
        """Bring the stages to where they were, inside the last descent of the journal."""
        self.record.is_muted = True
        for entry in checkpoint["journal"]:
            self.run_to_next_descent()
            if not self.upcoming:
                raise InputError(
                    "ckpt_path: this run ends before the checkpoint's place; keep the settings as they were"
                )
            checkpoints.replay(entry, self.take_up(), self.number)
        self.record.resume(checkpoint["log"])
        torch.set_rng_state(checkpoint["random"][0])
        if self.place.type == "cuda" and len(checkpoint["random"]) > 1:
            torch.cuda.set_rng_state(checkpoint["random"][1], self.place)


def device_named(name: str, is_large: bool) -> torch.device:
    if name == "cpu" or (name == "auto" and not (is_large and torch.cuda.is_available())):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(f"device: {name} is not available on this machine; use device=auto or device=cpu")
    return torch.device("cuda", index)


def _fit(module: TwoStageModule, batches: Any, options: dict[str, Any], ckpt_path: Path | None = None) -> None:
    quiet = {
        **dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False),
        "default_root_dir": os.devnull,  # under Slurm, Lightning loads any hpc_ckpt_*.ckpt that it finds there
    }
    # One device and a plain environment: left alone, Lightning starts DDP on every GPU or under Slurm.
    hardware = {
        "accelerator": module.place.type,
        "devices": 1 if module.place.index is None else [module.place.index],
        "plugins": [LightningEnvironment()],
    }
    with blamed_on("trainer"):
        trainer = lightning.Trainer(**quiet | options, **hardware)  # type: ignore[arg-type]
    with own_signals() as module.restore_signals:
        trainer.fit(module, train_dataloaders=batches, ckpt_path=ckpt_path, weights_only=True)


def _callbacks(settings: TrainSettings, folder: Path) -> list[lightning.Callback]:
    callbacks = [item.call("callbacks") if isinstance(item, Target) else item for item in settings.callbacks.values()]
    for callback in callbacks:
        if not isinstance(callback, lightning.Callback):
            raise InputError(f"callbacks: {type(callback).__name__} is not a pytorch_lightning.Callback")
        if isinstance(callback, ModelCheckpoint) and not callback.dirpath:
            callback.dirpath = str((folder / "checkpoints").resolve())
    return callbacks


def _fit_each_descent(module: TwoStageModule, folder: Path, checkpoint: checkpoints.Checkpoint | None) -> None:
    callbacks = _callbacks(module.settings, folder)
    fresh = [deepcopy(callback.state_dict()) for callback in callbacks]
    options = {"max_epochs": -1, "log_every_n_steps": 1} | module.settings.trainer.options()
    options["enable_checkpointing"] = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    if checkpoint:
        module.replay(checkpoint)
    number = module.number
    if not module.descent or module.descent.is_paused:
        module.run_to_next_descent()
    while module.upcoming:
        descent = module.take_up()
        for callback, state in zip(callbacks, fresh):
            callback.load_state_dict(deepcopy(state))  # the best loss of one descent means nothing in the next
        resumed = module.settings.ckpt_path if module.number == number else None
        _fit(module, [0], options | {"callbacks": list(callbacks)}, resumed)
        if module.upcoming is descent:
            descent.is_stopped = True
            module.run_to_next_descent()


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):  # a trial step may overflow, and is then rejected
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        logger.setLevel(level)


def fit(module: TwoStageModule, folder: Path, checkpoint: checkpoints.Checkpoint | None = None) -> Posterior:
    """Checkpoints with no place of their own go under `folder`."""
    try:
        with _quietly(), seeded(module.settings.seed, module.place):
            if module.settings.is_watched:
                _fit_each_descent(module, folder, checkpoint)
            else:
                _fit(module, itertools.count(), {"max_epochs": 1})
    finally:
        module.stages.close()
    assert module.posterior is not None
    return module.posterior
