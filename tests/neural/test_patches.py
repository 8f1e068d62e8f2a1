import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ucde
from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.space import Space
from ucde.neural.focus import Focus
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import finish
from ucde.neural.patches.basis import Units, polynomials
from ucde.neural.patches.field import Field
from ucde.neural.patches.newton import solve
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.patches.system import System
from ucde.neural.training import gains_from_gpu
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.problems.build import build_problem
from ucde.problems.files import find_source
from ucde.problems.symbols import Term
from ucde.settings.train import TrainSettings

CPU = torch.device("cpu")
SQUARE, STRIP = {"x": [0, 1], "y": [0, 1]}, {"t": [0, 1], "x": [0, 1]}


def pde(domain, equations, conditions, unknowns="u", **more):
    return {"unknowns": unknowns, "domain": domain, "equations": equations, "conditions": conditions, **more}


def sides(value, variables="xy", unknown="u"):
    return [f"{unknown}({name}={end}) = {value}" for name in variables for end in (0, 1)]


def space_of(source):
    problem = build_problem(source)
    return Space(problem, Focus.of_priors(problem))


def split_at_random(mesh, rng, rounds):
    for _ in range(rounds):
        mesh = mesh.split(rng.random(mesh.low.shape) < 0.4)
    return mesh


@given(st.integers(0, 2**32), st.integers(2, 3))
def test_a_mesh_tiles_its_box_through_splits_and_merges(seed, axes):
    rng = np.random.default_rng(seed)
    mesh = split_at_random(Mesh.through([np.array([0, 0.3, 1])] * axes), rng, 3)
    mesh = mesh.merged(mesh.twins[rng.random(len(mesh.twins)) < 0.5])
    points, volumes = rng.random((50, axes)), (mesh.high - mesh.low).prod(axis=1)
    leaves = mesh.locate(points)
    assert volumes.sum() == pytest.approx(1)
    assert ((mesh.low[leaves] <= points) & (points <= mesh.high[leaves])).all()
    _, _, low, high = mesh.facing(0)
    assert (high - low)[:, 1:].prod(axis=1).sum() == pytest.approx((volumes / (mesh.high - mesh.low)[:, 0]).sum() - 1)


@pytest.mark.parametrize("basis", [Units.drawn(2, 6, np.random.default_rng(0), CPU), polynomials(2, 6, CPU)])
@pytest.mark.parametrize("orders", [(0, 0), (1, 0), (1, 2), (0, 3)])
def test_a_basis_has_the_derivatives_of_its_values(basis, orders):
    points, step = torch.linspace(-0.9, 0.8, 10).double().view(5, 2), torch.tensor([0, 1e-4]).double()
    ahead, behind = (basis.table(points + s, [orders])[0] for s in (step, -step))
    expected = basis.table(points, [(orders[0], orders[1] + 1)])[0]
    assert (expected - (ahead - behind) / 2e-4).abs().max() < 1e-5 * expected.abs().max()


@pytest.mark.parametrize("axes", [2, 3])
def test_nested_dissection_solves_the_dense_normal_equations(axes, monkeypatch):
    monkeypatch.setattr("ucde.neural.patches.dissection.SMALL_FRONT", 20)
    domain, third = ({**SQUARE, "z": [0, 1]}, "+ u_zz") if axes == 3 else (SQUARE, "")
    conditions = ["u(x=0) = u(x=1)", "v(x=0) = y", *sides(1, list(domain)[1:])]
    space, rng = (
        space_of(pde(domain, [f"u_xx + u_yy {third} = u*v", "v_x = u"], conditions, "u v")),
        np.random.default_rng(1),
    )
    cover, basis = space.cover(split_at_random(space.first_mesh(), rng, 2)), polynomials(axes, 3, CPU)
    system, shape = System(space, cover, basis, None, Budget(9), 1.0), (len(cover), 2, basis.size)
    point, right = (torch.tensor(rng.standard_normal(shape)) for _ in range(2))
    system.weigh(point, np.ones(2))
    system.factorise()
    jacobian = torch.func.jacrev(lambda c: torch.cat([part.flatten() for part in system.residuals(c)]))(point).flatten(
        1
    )
    residuals = system.residuals(point)
    flat = torch.cat([part.flatten() for part in residuals])
    torch.testing.assert_close(system.gradient(residuals).flatten(), flat @ jacobian)
    expected = torch.linalg.solve(jacobian.T @ jacobian, right.flatten())
    assert (system.solve(right).flatten() - expected).norm() < 1e-6 * expected.norm()


def test_the_error_falls_with_the_patches_at_the_order_of_their_degree():
    space, errors = space_of(pde(SQUARE, ["u_xx + u_yy = 0"], sides("sin(5*x)*exp(5*y - 5)"))), []
    basis, mesh = Units.drawn(2, 7, np.random.default_rng(0), CPU), space.first_mesh()
    x, y = np.random.default_rng(0).random((2, 2000))
    for _ in range(3):
        mesh = mesh.split(np.ones(mesh.low.shape, bool))
        system, zeros = (
            System(space, space.cover(mesh), basis, None, Budget(9), 1.0),
            torch.zeros(len(mesh), 1, basis.size),
        )
        field = Field(system.cover, basis, finish(solve(system, zeros.double(), np.ones(1), 0))[0])
        errors.append(np.linalg.norm(field.values(np.c_[x, y])[0] - np.sin(5 * x) * np.exp(5 * y - 5)))
    assert np.log2(errors[0] / errors[2]) / 2 > 6


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_linear_conditions_hold_for_any_weights(seed):
    conditions = [
        "u(t=0) = sin(pi*y)",
        "u_t(t=0) = 0",
        "u(x=0) = u(x=1)",
        "u(y=0) = t^2",
        "u_y(y=1) + 2*u(y=1) = t^3 - pi",
    ]
    space, rng = space_of(pde({"t": [0, 1], **SQUARE}, ["u_tt = u_xx + u_yy"], conditions)), np.random.default_rng(seed)
    mesh, basis = space.first_mesh(), polynomials(3, 3, CPU)
    mesh = mesh.split(np.tile([False, False, True], (len(mesh), 1)))
    field = Field(space.cover(mesh), basis, torch.tensor(rng.standard_normal((len(mesh), 1, basis.size))))
    solution = PatchSolution(plan_enforcement(space.problem, "exp"), space, [field], np.ones(1))
    t, x, y = rng.random((3, 20))

    def at(*coordinates, orders=(0, 0, 0)):
        return solution.evaluate(np.column_stack(np.broadcast_arrays(*coordinates)), [Term(0, orders)])[0]

    misfits = [
        at(0, x, y) - np.sin(np.pi * y),
        at(0, x, y, orders=(1, 0, 0)),
        at(t, 0, y) - at(t, 1, y),
        at(t, 0, y, orders=(0, 1, 0)) - at(t, 1, y, orders=(0, 1, 0)),
        at(t, x, 0) - t**2,
        at(t, x, 1, orders=(0, 0, 1)) + 2 * at(t, x, 1) - t**3 + np.pi,
    ]
    assert np.abs(misfits).max() < 1e-10


def soliton(t, x):
    return 2 / np.cosh(x - 4 * t) ** 2


SOLITON = "2*sech(x - 4*t)^2"
CASES = {
    "many_waves": (
        pde(STRIP, ["u_t + 9*u_x = 0"], ["u(t=0) = sin(6*pi*x)", "u(x=0) = u(x=1)"]),
        lambda t, x: np.sin(6 * np.pi * (x - 9 * t)),
    ),
    "dispersion": (
        pde(
            {"t": [0, 0.5], "x": [-5, 7]},
            ["u_t + 6*u*u_x + u_xxx = 0"],
            [*(f"u({s}) = {SOLITON}" for s in ("t=0", "x=-5", "x=7")), f"u_x(x=7) = ({SOLITON})_x"],
        ),
        soliton,
    ),
    "backwards": (
        pde({"x": [0, 1], "t": [0, 3]}, ["u_t = -u_xx/pi^2"], ["u(t=3) = sin(pi*x)", *sides(0, "x")]),
        lambda x, t: np.exp(t - 3) * np.sin(np.pi * x),
    ),
    "late_and_faint": (
        pde(STRIP, ["u_t = u_xx/pi^2 + 1e-8*heaviside(t - 0.5)*sin(pi*x)"], ["u(t=0) = 0", *sides(0, "x")]),
        lambda t, x: -1e-8 * np.expm1(-np.maximum(t - 0.5, 0)) * np.sin(np.pi * x),
    ),
    "far_apart_sizes": (
        pde(
            STRIP,
            ["u_t = u_xx + 1e-12*v", "v_t = v_xx"],
            ["u(t=0) = 0", "v(t=0) = 1e3*sin(pi*x)", *sides(0, "x"), *sides(0, "x", "v")],
            "u v",
        ),
        lambda t, x: 1e-9 * t * np.exp(-(np.pi**2) * t) * np.sin(np.pi * x),
    ),
    "singular_corner": (
        pde(
            SQUARE,
            ["u_xx + u_yy = 0"],
            [*(f"u({s}) = sqrt(sqrt(x^2 + y^2) + x)" for s in ("x=0", "x=1", "y=1")), "u_y(y=0) = 0"],
        ),
        lambda x, y: np.sqrt(np.hypot(x, y) + x),
    ),
    "thin_layer": (
        pde(SQUARE, ["1e-3*(u_xx + u_yy) = u_x"], sides("1 - exp(1e3*(x - 1))")),
        lambda x, y: -np.expm1(1e3 * (x - 1)),
    ),
    "cube": (
        pde({**SQUARE, "z": [0, 1]}, ["u_xx + u_yy + u_zz = 0"], sides("sin(x + 0*y)*exp(z)", "xyz")),
        lambda x, y, z: np.sin(x) * np.exp(z),
    ),
}


def check(posterior, truth, tolerance, widest=5):
    points = np.random.default_rng(0).uniform(
        *np.transpose(posterior.problem.domain), (3000, len(posterior.problem.domain))
    )
    belief, exact = posterior.marginals(points), truth(*points.T)
    error, deviation = belief.mean[:, 0] - exact, belief.std[:, 0]
    assert np.linalg.norm(error) < 1.5 * tolerance * np.linalg.norm(exact)
    assert np.mean(np.abs(error) <= 1.96 * deviation) > 0.97
    assert np.linalg.norm(deviation) < widest * np.linalg.norm(error)


@pytest.mark.parametrize("name", CASES)
def test_a_pde_needs_no_tuning_and_reloads(name, tmp_path):
    posterior = ucde.train(CASES[name][0])
    assert not posterior.report.warnings
    check(posterior, CASES[name][1], 1e-6)
    posterior.save(tmp_path)
    points = np.linspace(*np.transpose(posterior.problem.domain), 9)
    assert ucde.load(tmp_path).predict(points).equals(posterior.predict(points))


@pytest.mark.parametrize("name", ["heat", "wave", "poisson", "burgers", "allen_cahn"])
def test_a_built_in_meets_its_tolerance(name):
    report = ucde.train({key: value for key, value in find_source(name).items() if key != "extrapolate"}).report
    assert report.metrics["stage1/estimated_error"] <= 1e-6 and not report.warnings


def test_patches_split_along_the_axis_that_needs_it():
    posterior = ucde.train(pde(SQUARE, ["u_xx + u_yy = -900*sin(30*x)"], sides("sin(30*x)")))
    along_x, along_y = posterior.band.first.solution.edges()
    assert len(along_x) > 8 and len(along_y) == 2


def test_ten_times_the_duration_takes_about_ten_times_the_steps():
    def steps(end):
        source = pde({"t": [0, end], "x": [0, 1]}, ["u_t = u_xx/10"], ["u(t=0) = 0", "u(x=0) = sin(t)^3", "u(x=1) = 0"])
        return len(ucde.train(source).report.curves["stage1/loss"])

    assert steps(200) < 15 * steps(20)


def test_the_band_follows_a_nonlinear_error_past_the_domain():
    front = "1 - tanh(2*(x - t))"
    source = pde(STRIP, ["u_t + u*u_x = u_xx/4"], [f"u({side}) = {front}" for side in ("t=0", "x=0", "x=1")])
    t, x = np.random.default_rng(0).uniform([1, 0], [4, 1], (500, 2)).T
    posterior = ucde.train(source)
    belief = posterior.marginals(np.c_[t, x])
    error = np.abs(belief.mean[:, 0] - 1 + np.tanh(2 * (x - t)))
    assert (error <= 1.96 * belief.std[:, 0]).all() and np.linalg.norm(belief.std) < 2 * np.linalg.norm(error)
    assert np.isinf(posterior.marginals(np.array([[0.5, 1.1]])).std).all()


def test_an_uncertain_parameter_is_one_more_axis():
    t, x, z = np.linspace(0.1, 1, 5), 0.3, np.polynomial.hermite_e.hermegauss(40)
    posterior = ucde.train(
        pde(
            STRIP,
            ["u_t = k*u_xx"],
            ["u(t=0) = sin(pi*x)", *sides(0, "x")],
            parameters={"k": {"mean": 0.2, "std": 0.03}},
        )
    )
    values = np.exp(-np.outer(t, 0.2 + 0.03 * z[0]) * np.pi**2) * np.sin(np.pi * x)
    mean, square = (values**n @ z[1] / z[1].sum() for n in (1, 2))
    table = posterior.predict({"t": t, "x": x})
    assert table["mean"].to_numpy() == pytest.approx(mean, rel=3e-3)
    assert table["std"].to_numpy() == pytest.approx(np.sqrt(square - mean**2), rel=0.03)


def test_many_variables_take_a_deep_network_with_a_band():
    names = "abcdefg"
    laplacian = " + ".join(f"u_{v}{v}" for v in names)
    source = pde({v: [0, 1] for v in names}, [f"{laplacian} = 0"], sides("1 + a*b + c - d*e + f*g", names))
    posterior = ucde.train(source, tolerance=2e-2, budget=5)
    check(posterior, lambda a, b, c, d, e, f, g: 1 + a * b + c - d * e + f * g, 2e-2, widest=10)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            pde(STRIP, ["u_t + u*u_x = 0"], ["u(t=0) = 1 + sin(2*pi*x)", "u(x=0) = u(x=1)"]),
            r"near t=0\.15\d*, x=0\.6[56]\d*, as at a shock",
        ),
        (pde(SQUARE, ["u_xx + u_yy + 2*pi^2*u = sin(2*pi*x)*sin(pi*y)"], sides(0)), "unique"),
        (pde(SQUARE, ["u_xx + u_yy + 8*exp(u) = 0"], sides(0)), "did not converge|singular"),
        (pde(STRIP, ["u_t = -u_xx"], ["u(t=0) = x*(1 - x)", *sides(0, "x")]), "amplify fine ripples"),
    ],
    ids=["shock", "resonance", "no_solution", "unstable"],
)
def test_a_pde_with_no_answer_is_refused_with_what_was_seen(source, cause):
    with pytest.raises(ucde.SolveError, match=cause):
        ucde.train(source, tolerance=1e-4, budget=20)


def test_a_spent_budget_blames_nothing_else():
    source = pde(STRIP, ["u_t + u*u_x + u_xx/100 + u_xxxx/1e6 = 0"], ["u(t=0) = cos(2*pi*x)", "u(x=0) = u(x=1)"])
    with pytest.raises(ucde.SolveError, match="budget") as caught:
        ucde.train(source, budget=0.1)
    assert "sign" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "chosen", "is_large"),
    [
        ("duffing", {}, False),
        ("burgers", {}, False),
        ("uncertain_heat", {}, True),
        ("duffing", {"network": {"name": "mlp", "width": 128}}, True),
    ],
)
def test_only_large_work_goes_to_a_gpu(name, chosen, is_large):
    assert gains_from_gpu(build_problem(find_source(name)), TrainSettings.of(chosen)) == is_large


@pytest.mark.parametrize("length", [0.05, 0.12, 0.25])
def test_no_ripple_of_a_wave_grows_from_slab_to_slab(length):
    space = space_of(pde(STRIP, ["u_tt = u_xx"], ["u(t=0) = 0", "u_t(t=0) = 0", *sides(0, "x")]))
    mesh, basis = Mesh.through([np.array([0, length]), np.linspace(0, 1, 5)]), polynomials(2, 11, CPU)
    earlier, cover = space.cover(mesh.spanning(0, (-length, 0))), space.cover(mesh)
    ripples, norms = torch.tensor(np.random.default_rng(0).standard_normal((4, 1, basis.size))), []
    system = System(space, cover, basis, Field(earlier, basis, ripples), Budget(9), 1.0)
    system.weigh(ripples, np.ones(1))
    system.factorise()
    for _ in range(200):
        system.move(cover, Field(earlier, basis, ripples))
        ripples = -system.solve(system.gradient(system.residuals(0 * ripples)))
        norms.append(float(ripples.norm()))
    assert max(norms[100:]) < 1.5 * max(norms[:100])


def test_no_flux_leaks_through_a_thin_patch():
    def truth(x, y):
        near, far = np.sinh(np.pi * np.minimum(x, 0.3)), np.sinh(np.pi * (1 - np.maximum(x, 0.3)))
        return np.sin(np.pi * y) * near * far / (np.pi * np.sinh(np.pi))

    strip = "1e5*heaviside(0.5e-5 - abs(x - 0.3))*sin(pi*y)"
    check(ucde.train(pde(SQUARE, [f"u_xx + u_yy + {strip} = 0"], sides(0)), tolerance=1e-4), truth, 1e-4)


@pytest.mark.parametrize("inertia", [0, 1])
def test_unknowns_that_are_zero_everywhere_are_not_resolved_down_to_rounding(inertia):
    decaying = "sin(pi*y)*exp(-pi^2*t)"
    conditions = [
        f"u(t=0) = {decaying}",
        f"u(x=0) = {decaying}",
        "p(x=2) = 0",
        "v(t=0) = 0",
        "v(x=0) = 0",
        "v(x=2) = 0",
    ]
    channel = pde(
        {"t": [0, 0.2], "x": [0, 2], "y": [0, 1]},
        [
            *(f"{w}_t + {inertia}*(u*{w}_x + v*{w}_y) + p_{z} = {w}_xx + {w}_yy" for w, z in ("ux", "vy")),
            "u_x + v_y = 0",
        ],
        [*conditions, *sides(0, "y"), *sides(0, "y", "v")],
        ["u", "v", "p"],
    )
    posterior = ucde.train(channel, tolerance=1e-4)
    found = posterior.predict([[0.1, 1, 0.5]]).set_index("unknown")
    assert (abs(found["mean"] - [np.exp(-(np.pi**2) / 10), 0, 0]) < 3 * found["std"]).all()
    assert posterior.report.metrics["stage1/windows"] < 20
    assert not posterior.report.warnings
