import numpy as np
import pytest
import torch

import ucde
from ucde.problems.files import find_source

T = np.linspace(0, 9, 30)


def test_a_seed_fixes_everything_and_leaves_global_state_alone():
    state = torch.get_rng_state()
    first, again, other = (ucde.train("duffing", seed=seed).predict(T) for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_shared_first_stage_gives_the_same_numbers(tmp_path):
    ucde.train("duffing", cache=tmp_path)
    (entry,) = tmp_path.glob("*.npz")
    written = entry.stat().st_mtime_ns
    assert (
        ucde.train("duffing", method="nlm", cache=tmp_path)
        .predict(T)
        .equals(ucde.train("duffing", method="nlm").predict(T))
    )
    assert entry.stat().st_mtime_ns == written


def test_a_stale_or_damaged_first_stage_is_not_used(tmp_path):
    expected = ucde.train("duffing", cache=tmp_path).predict(T)
    (entry,) = tmp_path.glob("*.npz")
    entry.write_bytes(entry.read_bytes()[:500])
    assert ucde.train("duffing", cache=tmp_path).predict(T).equals(expected)
    ucde.train("duffing", cache=tmp_path, tolerance=1e-3)
    ucde.train({**find_source("duffing"), "parameters": {"omega": 2, "eps": 0.1}}, cache=tmp_path)
    assert len(list(tmp_path.glob("*.npz"))) == 3


def test_a_band_far_narrower_than_the_error_is_flagged():
    with pytest.warns(ucde.UcdeWarning, match="too narrow"):
        posterior = ucde.train("lotka_volterra", tolerance=0.1, method={"name": "nlm", "noise": 1e-9})
    assert posterior.report.metrics["flagged"] == 1


def test_only_the_default_refuses_a_first_stage_that_did_not_converge():
    ends = ["u(0) = 0", "u(1) = 0"]
    problem = {"unknowns": "u", "domain": {"x": [0, 1]}, "equations": ["u'' + 4*exp(u) = 0"], "conditions": ends}
    with pytest.raises(ucde.SolveError, match="did not converge"):
        ucde.train(problem, budget=1)
    assert ucde.train(problem, budget=1, method="nlm").report.metrics["flagged"] == 1


def test_an_interrupt_reaches_the_caller():
    def interrupt(step):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ucde.train("duffing", observer=interrupt)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"tolerence": 1}, "did you mean 'tolerance'"), ({"seed": "abc"}, "seed"), ({"method": "x"}, "nlm")],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ucde.InputError, match=cause):
        ucde.train("duffing", **settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["duffing", "boundary_layer", "heat"])
def test_a_gpu_run_loads_on_a_cpu_and_agrees(name, tmp_path):
    ucde.train(name, device="cuda").save(tmp_path)
    on_gpu, on_cpu = ucde.load(tmp_path), ucde.train(name, device="cpu")
    points = np.linspace(*np.transpose(on_cpu.problem.domain), 20)
    assert on_gpu.marginals(points).mean == pytest.approx(on_cpu.marginals(points).mean, abs=2e-5)


def test_a_missed_tolerance_warns_the_caller():
    with pytest.warns(ucde.UcdeWarning, match="missed the tolerance"):
        ucde.train("exp_decay", optimizer="adam", budget=0.3)
