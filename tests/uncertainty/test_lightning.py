import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

import ucde

T = np.linspace(0, 3, 13)
SMALL = {"name": "mlp", "width": 6}
ADAM = {"network": SMALL, "optimizer": {"name": "adam", "epochs": 230}, "method": {"name": "flipout", "steps": 50}}
RUNS = {
    "adam": ADAM,
    "lbfgs": {"network": SMALL, "optimizer": {"name": "lbfgs", "epochs": 30}, "method": {"name": "der", "steps": 30}},
    "gauss_newton": {"network": SMALL, "method": {"name": "bbb", "steps": 30}},
    "patches": {"tolerance": 1e-11, "method": {"name": "ensemble", "members": 2}},
}


class Watch(Callback):
    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def on_train_epoch_start(self, trainer, module):
        if len(self.seen) == self.stop_at:
            raise KeyboardInterrupt

    def on_train_batch_start(self, trainer, module, *_):
        (optimizer,), (weights,) = trainer.optimizers, module.parameters()
        assert optimizer.param_groups[0]["params"][0] is weights
        self.seen.append((module.stage, type(optimizer).__name__, optimizer.param_groups[0]["lr"]))


def every_epoch():
    return ModelCheckpoint(filename="last", enable_version_counter=False)


def test_the_module_owns_each_stages_parameters_optimiser_and_schedule():
    watch = Watch()
    optimizer = {"name": "adam", "epochs": 40, "schedule": "cosine"}
    report = ucde.train("exp_decay", **ADAM | {"optimizer": optimizer}, callbacks=[watch]).report
    stages, _, rates = zip(*watch.seen)
    assert stages == ("stage1",) * 40 + ("stage2",) * 50
    assert rates[:40] == pytest.approx(0.01 * np.cos(np.pi / 2 * np.arange(40) / 40) ** 2)
    assert report.steps["stage1/loss"] == list(range(40))


def test_losses_keep_their_true_steps_and_watching_changes_nothing():
    plain, watched = (ucde.train("exp_decay", **ADAM, callbacks=callbacks) for callbacks in ([], [Watch()]))
    assert plain.predict(T).equals(watched.predict(T))
    for name, curve in plain.report.curves_by_step().items():
        assert 2 < len(curve) < 20 and set(curve) <= set(watched.report.curves_by_step()[name])


def test_a_callback_that_changes_the_parameters_changes_the_result():
    class Freeze(Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            module.model.weights.grad.zero_()

    optimizer = {"name": "adam", "epochs": 5}
    losses = ucde.train("exp_decay", network=SMALL, optimizer=optimizer, callbacks=[Freeze()]).report.curves
    assert len(set(losses["stage1/loss"])) == 1


def test_early_stopping_ends_each_stage_by_itself():
    stopping = EarlyStopping("loss", min_delta=1e9, patience=7)
    steps = ucde.train("exp_decay", **ADAM, callbacks=[stopping]).report.steps
    assert steps["stage1/loss"] == steps["stage2/loss"] == list(range(8))


def test_the_trainer_takes_lightnings_own_arguments():
    steps = ucde.train("exp_decay", **ADAM, trainer={"max_steps": 9, "gradient_clip_val": 0.1}).report.steps
    assert steps["stage1/loss"][-1] == steps["stage2/loss"][-1] == 8
    for trainer, cause in (({"devices": 2}, "set by ucde"), ({"max_epoch": 2}, "max_epoch")):
        with pytest.raises(ucde.InputError, match=cause):
            ucde.train("exp_decay", trainer=trainer)


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_ends_as_if_it_had_never_stopped(name, tmp_path):
    watch = Watch()
    whole = ucde.train("exp_decay", **RUNS[name], callbacks=[watch])
    in_first = sum(stage == "stage1" for stage, *_ in watch.seen)
    for stop_at in (in_first * 9 // 10, in_first, (in_first + len(watch.seen)) // 2):
        folder, rest = tmp_path / str(stop_at), Watch()
        with pytest.raises(KeyboardInterrupt):
            ucde.train("exp_decay", **RUNS[name], callbacks=[Watch(stop_at), every_epoch()], folder=folder)
        resumed = ucde.train("exp_decay", **RUNS[name], callbacks=[rest], ckpt_path=folder / "checkpoints/last.ckpt")
        assert rest.seen == watch.seen[stop_at:]
        assert resumed.predict(T).equals(whole.predict(T))
        assert resumed.report.curves_by_step() == whole.report.curves_by_step()


def test_a_finished_first_stage_goes_on_for_more_epochs_under_any_method(tmp_path):
    def train(epochs, **settings):
        optimizer = {"name": "adam", "epochs": epochs, "schedule": "constant"}
        return ucde.train("exp_decay", network=SMALL, optimizer=optimizer, **settings)

    train(30, callbacks=[every_epoch()], folder=tmp_path)
    watch, path = Watch(), tmp_path / "checkpoints/last.ckpt"
    assert (
        train(50, ckpt_path=path, callbacks=[watch], method="nlm").predict(T).equals(train(50, method="nlm").predict(T))
    )
    assert len(watch.seen) == 20
    with pytest.raises(ucde.InputError, match="differs in seed"):
        train(50, ckpt_path=path, seed=1)


def test_a_file_that_is_no_checkpoint_is_refused(tmp_path):
    torch.save({"state_dict": {}}, tmp_path / "other.ckpt")
    (tmp_path / "text.ckpt").write_text("hello")
    for name, cause in (("other", "not a checkpoint"), ("text", "damaged"), ("absent", "No such file")):
        with pytest.raises(ucde.InputError, match=cause):
            ucde.train("exp_decay", ckpt_path=tmp_path / f"{name}.ckpt")


def test_a_march_on_patches_resumes_where_it_stopped(tmp_path):
    conditions = ["u(t=0) = -sin(pi*x)", "u(x=-1) = 0", "u(x=1) = 0"]
    source = {
        "unknowns": "u",
        "domain": {"t": [0, 1], "x": [-1, 1]},
        "equations": ["u_t + u*u_x = u_xx/10"],
        "conditions": conditions,
    }
    watch, rest, points = Watch(), Watch(), np.linspace([0, -1], [1, 1], 9)
    whole = ucde.train(source, callbacks=[watch])
    with pytest.raises(KeyboardInterrupt):
        ucde.train(source, callbacks=[Watch(len(watch.seen) * 2 // 3), every_epoch()], folder=tmp_path)
    resumed = ucde.train(source, callbacks=[rest], ckpt_path=tmp_path / "checkpoints/last.ckpt")
    assert 0 < len(rest.seen) < len(watch.seen) / 2
    assert resumed.marginals(points).mean == pytest.approx(whole.marginals(points).mean, abs=2e-6)
