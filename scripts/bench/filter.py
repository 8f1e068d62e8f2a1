"""Work against precision for `ucde solve`, probdiffeq and SciPy. Run it with .venv-bench/bin/python.

Both filters fit their diffusion at each step and return a mean and a deviation: at the end of the range (`end`), or
smoothed at 100 points (`path`). Each is timed at its best listed setting for the relative error of the final value.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from probdiffeq import ivpsolve, probdiffeq
from scipy.integrate import solve_ivp
from sympy.core.cache import clear_cache

import ucde
from ucde.filters.solver import Solver
from ucde.problems.build import build_problem
from ucde.settings.solve import SolveSettings

FIGURE = Path(__file__).parents[2] / "docs" / "figures" / "work_precision.png"
TARGETS = (1e-4, 1e-6, 1e-8)
TOLERANCES = 10.0 ** -np.arange(2, 12.5, 0.5)
SLOWEST = 0.4  # seconds of one solve, past which no tighter tolerance is tried
Run = Callable[[float], np.ndarray]  # from a tolerance to the final value


@dataclass(frozen=True)
class Case:
    name: str
    slopes: list[str]  # the highest derivative of y0, y1, ...
    field: Callable[..., Any]  # the same, of an array library and the lower derivatives
    start: list[list[float]]  # by derivative
    end: float
    is_stiff: bool
    peer_settings: list[tuple[str, int, str]]  # its covariance, order and error estimate: the fastest found

    def source(self) -> dict[str, Any]:
        primes = ["'" * k for k in range(len(self.start) + 1)]
        return {
            "unknowns": [f"y{i}" for i in range(len(self.slopes))],
            "domain": {"t": [0, self.end]},
            "equations": [f"y{i}{primes[-1]} = {slope}" for i, slope in enumerate(self.slopes)],
            "conditions": [f"y{i}{p}(0) = {y}" for p, row in zip(primes, self.start) for i, y in enumerate(row)],
        }


def hires(xp: Any, y: Any) -> Any:
    bound = 280 * y[5] * y[7]
    return xp.array([
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007, 1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4], 8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * (y[5] + y[6]), -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6], 1.81 * y[6] - bound,
    ])  # fmt: skip


def pleiades(xp: Any, y: Any, _: Any) -> Any:
    places = y.reshape(2, 7)
    gaps = places[:, None, :] - places[:, :, None]
    squares = (gaps**2).sum(axis=0) + xp.eye(7)
    return (gaps * (xp.arange(1, 8) / (squares * xp.sqrt(squares)))).sum(axis=2).ravel()


def pull(star: int, axis: int) -> str:
    def term(other: int) -> str:
        low, high = sorted((star, other))
        distance = f"((y{low} - y{high})^2 + (y{low + 7} - y{high + 7})^2)^1.5"
        return f"{other + 1}*(y{other + axis} - y{star + axis})/{distance}"

    return " + ".join(term(other) for other in range(7) if other != star)


CASES = [
    Case(
        "Lotka-Volterra", ["0.5*y0 - 0.05*y0*y1", "-0.5*y1 + 0.05*y0*y1"],
        lambda xp, y: xp.array([0.5 * y[0] - 0.05 * y[0] * y[1], -0.5 * y[1] + 0.05 * y[0] * y[1]]),
        [[20, 20]], 50, False, [("isotropic", 5, "residual"), ("dense", 6, "state"), ("dense", 8, "residual")],
    ),
    Case(
        "van der Pol", ["1e5*((1 - y0^2)*y0' - y0)"], lambda xp, y, v: 1e5 * ((1 - y**2) * v - y),
        [[2], [0]], 6.3, True, [("dense", 5, "state"), ("dense", 6, "residual"), ("dense", 7, "residual")],
    ),
    Case(
        "HIRES",
        ["-1.71*y0 + 0.43*y1 + 8.32*y2 + 0.0007", "1.71*y0 - 8.75*y1", "-10.03*y2 + 0.43*y3 + 0.035*y4",
         "8.32*y1 + 1.71*y2 - 1.12*y3", "-1.745*y4 + 0.43*(y5 + y6)",
         "-280*y5*y7 + 0.69*y3 + 1.71*y4 - 0.43*y5 + 0.69*y6", "280*y5*y7 - 1.81*y6", "1.81*y6 - 280*y5*y7"],
        hires, [[1, 0, 0, 0, 0, 0, 0, 0.0057]], 321.8122, True,
        [("dense", 4, "residual"), ("dense", 5, "residual"), ("dense", 6, "residual")],
    ),
    Case(
        "Pleiades", [pull(star, axis) for axis in (0, 7) for star in range(7)], pleiades,
        [[3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4], [0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0]],
        3, False, [("isotropic", 5, "state"), ("isotropic", 7, "state"), ("isotropic", 7, "residual")],
    ),
]  # fmt: skip


def points_of(case: Case, output: str) -> np.ndarray:
    return np.linspace(0, case.end, 100) if output == "path" else np.array([case.end], float)


def ours(case: Case, output: str, **settings: Any) -> Run:
    solver, points = Solver(build_problem(case.source()), SolveSettings(**settings)), points_of(case, output)[:, None]
    return lambda tolerance: solver(tolerance=tolerance).marginals(points).mean[-1]


def peer(case: Case, output: str, covariance: str, order: int, estimate: str) -> Run:
    derivatives = len(case.start)
    describe = probdiffeq.ode if derivatives == 1 else probdiffeq.ode_order_two
    field = describe(lambda *state, t: case.field(jnp, *state), jacobian=probdiffeq.jacobian_materialize())
    model = getattr(probdiffeq, f"state_space_model_{covariance}")()
    constraint = model.constraint_ode_ts1(field) if covariance == "dense" else model.constraint_ode_ts0(field)
    strategy = probdiffeq.strategy_smoother_fixedpoint() if output == "path" else probdiffeq.strategy_filter()
    parts = {
        "solver": probdiffeq.solver_dynamic(strategy=strategy, constraint=constraint),
        "error": getattr(probdiffeq, f"error_{estimate}_std")(constraint=constraint),
        "control": ivpsolve.control_proportional_integral(),
    }

    @jax.jit
    def solve(start: Any, tolerance: Any) -> Any:
        coefficients, _ = probdiffeq.jetexpand_ode_padded_scan(num=order + 1 - derivatives)(field, start, t=0.0)
        prior, accuracy = model.prior_wiener_integrated(coefficients), {"rtol": tolerance, "atol": 1e-3 * tolerance}
        if output == "path":
            found = ivpsolve.solve_adaptive_save_at(**parts)(prior, save_at=points_of(case, output), **accuracy)
        else:
            found = ivpsolve.solve_adaptive_terminal_values(**parts)(prior, t0=0.0, t1=case.end, **accuracy)
        return found.u.mean[0], found.u.std[0]

    start = tuple(jnp.array(row, float) for row in case.start)
    return lambda tolerance: np.atleast_2d(jax.block_until_ready(solve(start, float(tolerance)))[0])[-1]


def classical(case: Case, method: str) -> Run:
    size = len(case.slopes)

    def slope(_: float, state: np.ndarray) -> np.ndarray:
        return np.concatenate([state[size:], case.field(np, *state.reshape(-1, size))])

    def run(tolerance: float) -> np.ndarray:
        start = np.ravel(case.start).astype(float)
        return solve_ivp(slope, (0, case.end), start, method, rtol=tolerance, atol=1e-3 * tolerance).y[:size, -1]

    return run


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def curve(run: Run, truth: np.ndarray) -> np.ndarray:
    """Rows of (error, seconds), from loose to tight tolerances."""
    rows = []
    for tolerance in TOLERANCES:
        seconds, value = timed(partial(run, tolerance))
        repeats = [timed(partial(run, tolerance))[0] for _ in range(min(int(0.06 / seconds), 9))]
        error = np.linalg.norm(value - truth) / np.linalg.norm(truth)
        if error < 1:
            rows.append((error, min([seconds, *repeats])))
        if seconds > SLOWEST or (len(rows) > 1 and max(rows[-1][0], rows[-2][0]) < TARGETS[-1] / 5):
            break
    return np.array(rows).reshape(-1, 2)


def seconds_for(rows: np.ndarray, target: float) -> float:
    """Interpolated between tolerances, where an error counts only if every tighter tolerance does as well."""
    errors = np.maximum.accumulate(rows[::-1, 0])
    if not len(errors) or errors[0] > target:
        return np.inf
    return float(np.exp(np.interp(np.log(target), np.log(errors), np.log(rows[::-1, 1]))))


def compare(case: Case) -> tuple[dict[str, list[np.ndarray]], float, float]:
    """Each contender's curves, and the seconds of both filters' first solve."""
    truth = classical(case, "LSODA" if case.is_stiff else "DOP853")(3e-14)
    clear_cache()
    first, _ = timed(lambda: ucde.solve(case.source()))
    curves = {"ucde default": [curve(ours(case, "path"), truth)]}
    curves["SciPy"] = [curve(classical(case, "LSODA"), truth)]
    if not case.is_stiff:
        curves["SciPy"].append(curve(classical(case, "DOP853"), truth))
    peer_first = np.inf
    for output in ("end", "path"):
        curves[f"ucde {output}"] = [curve(ours(case, output, calibration="local"), truth)]
        for setting in case.peer_settings:
            run = peer(case, output, *setting)
            peer_first = min(peer_first, timed(partial(run, 1e-4))[0])
            curves.setdefault(f"probdiffeq {output}", []).append(curve(run, truth))
    return curves, first, peer_first


def draw(results: dict[str, dict[str, list[np.ndarray]]]) -> None:
    figure = Figure(figsize=(3.3 * len(results), 3.8), layout="constrained")
    colours = {"ucde": "C0", "probdiffeq": "C1", "SciPy": "C2"}
    styles = {"end": "--", "path": "-", "default": ":", "": "--"}
    for axes, (name, curves) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items()):
        for label, settings in curves.items():
            solver, _, output = label.partition(" ")
            for index, rows in enumerate(settings):
                axes.loglog(*rows.T, styles[output], color=colours[solver], label=None if index else label)
        axes.set(title=name, xlabel="relative error of the final value")
    figure.axes[0].set_ylabel("seconds")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(FIGURE, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="only these problems, and no figure")
    chosen = parser.parse_args().cases
    warm_up = {"unknowns": ["u"], "domain": {"t": [0, 1]}, "equations": ["u' = -u"], "conditions": ["u(0) = 1"]}
    ucde.solve(warm_up, calibration="local").predict([0.5])  # loads the kernels, as the next line starts JAX
    jax.jit(jnp.sin)(1.0).block_until_ready()
    columns = ["end, ms", "probdiffeq", "speed-up", "path, ms", "probdiffeq", "speed-up", "default, ms", "over path"]
    print("| Problem | Error |", " | ".join(columns), "| SciPy, ms |\n" + "|---" * 11 + "|")
    results, firsts = {}, []
    for case in (case for case in CASES if not chosen or case.name in chosen):
        results[case.name], first, peer_first = compare(case)
        firsts.append(f"| {case.name} | {first:.3f} | {peer_first:.2f} |")
        for target in TARGETS:
            ms = {
                label: 1e3 * min(seconds_for(rows, target) for rows in settings)
                for label, settings in results[case.name].items()
            }
            cells = []
            for own, other in ((ms[f"ucde {output}"], ms[f"probdiffeq {output}"]) for output in ("end", "path")):
                cells += [own, other, other / own]
            cells += [ms["ucde default"], ms["ucde default"] / ms["ucde path"], ms["SciPy"]]
            texts = [f"{float(f'{cell:.3g}'):g}" if 0 < cell < np.inf else "not reached" for cell in cells]
            print(f"| {case.name} | {target:.0e} |", " | ".join(texts), "|", flush=True)
    print("\n| First solve of a new equation | ucde, s | probdiffeq, s |\n|---|---|---|", *firsts, sep="\n")
    if not chosen:
        draw(results)


if __name__ == "__main__":
    main()
