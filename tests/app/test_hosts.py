"""What ucde asks of the process and the machine that it runs in."""

import signal
import threading
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import ucde

ROOT = Path(__file__).parents[2]


def test_ctrl_c_works_again_after_it_has_stopped_training(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            ucde.train("exp_decay", observer=lambda step: signal.raise_signal(signal.SIGINT))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_programs_own_handler_of_sigterm_decides_whether_training_goes_on():
    received = []
    previous = signal.signal(signal.SIGTERM, lambda *_: received.append(True))
    try:
        posterior = ucde.train("exp_decay", observer=lambda step: signal.raise_signal(signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert len(received) > 1 and posterior.report.metrics["stage1/estimated_error"] < 1e-5


def test_training_works_off_the_main_thread():
    results = []
    (thread := threading.Thread(target=lambda: results.append(ucde.train("exp_decay")))).start()
    thread.join()
    assert results[0].predict([1])["mean"][0] == pytest.approx(0.36787944, rel=1e-5)


def test_under_slurm_a_stray_checkpoint_is_not_loaded(tmp_path, monkeypatch):
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another program's")
    monkeypatch.chdir(tmp_path)
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    assert ucde.train("exp_decay").predict([1])["mean"][0] == pytest.approx(0.36787944, rel=1e-5)


def test_a_kernel_compiles_where_no_folder_can_hold_its_cache(project):
    project.write("twice.py", "from ucde.filters.kernels.jit import kernel\nprint(kernel(lambda x: 2 * x)(21))")
    project.write("__pycache__", "a file in a folder's place stops even the superuser")
    home = str(project.path / "__pycache__")
    done = project.run("twice.py", program="python", HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=None)
    assert done.stdout == "42\n"


def test_the_declared_ranges_hold_the_pins_and_no_version_that_is_known_to_fail():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ranges = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    pins = dict(line.lower().split("==") for line in (ROOT / "constraints.txt").read_text().splitlines()[1:])
    assert all(pins[name] in allowed for name, allowed in ranges.items())
    assert "2.0.0" not in ranges["numpy"] and "3.14.0" not in SpecifierSet(project["requires-python"])
