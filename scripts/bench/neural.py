"""Stage 1 beside DeepXDE and neurodiffeq, at equal error, on one thread.

    python scripts/bench/neural.py ode|integral|pde|epoch [SEEDS] [ERROR]

Each peer runs at several settings and is credited with its best. Scoring is never on a peer's clock; ucde's stage 1
includes compiling the equations and its own error estimate.
"""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

os.environ.update(DDE_BACKEND="pytorch", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import deepxde as dde
import numpy as np
import torch
from scipy.integrate import solve_ivp
from sympy.core.cache import clear_cache

import ucde
from ucde.problems import compiled
from ucde.problems.build import build_problem
from ucde.problems.exact import exact_solution
from ucde.problems.files import find_source

ODE_ERROR, ODE_LIMIT_S, NEURODIFFEQ_LIMIT_S, PDE_LIMIT_S = 1e-5, 10.0, 10.0, 60.0
GAUSS_NODES = 14  # of a peer's integral: the fewest with which its error is far below the goal
EPOCHS, EPOCH_POINTS = 2000, 100
grad, hessian = dde.grad.jacobian, dde.grad.hessian


@dataclass(frozen=True)
class Case:
    """A built-in, as DeepXDE states it. Each setting is (hidden layers, points, Adam steps before L-BFGS)."""

    residual: Callable[..., Any]
    transform: Callable[..., Any]
    settings: list[tuple[list[int], int, int]]
    slope: Callable[..., Any] | None = None
    start: tuple[float, ...] = ()
    kernel: Callable[..., Any] | None = None  # of t and s. The residual then also takes the integral from 0 to t


ODE_SETTINGS = [([32], 64, 0), ([16, 16], 64, 0), ([32, 32], 64, 0)]
ODES = {
    "exp_decay": Case(lambda t, u: grad(u, t) + u, lambda t, n: 1 + t * n, ODE_SETTINGS, lambda u: [-u], (1,)),
    "duffing": Case(
        lambda t, u: hessian(u, t) + u + 0.1 * u**3,
        lambda t, n: 1 + (1 - torch.exp(-t)) ** 2 * n,
        ODE_SETTINGS,
        lambda u, v: [v, -u - 0.1 * u**3],
        (1, 0),
    ),
    "lotka_volterra": Case(
        lambda t, y: [grad(y, t, i=0) - y[:, :1] * (1 - y[:, 1:]), grad(y, t, i=1) - y[:, 1:] * (y[:, :1] - 1)],
        lambda t, n: torch.tensor([1.5, 1.0]) + (1 - torch.exp(-t)) * n,
        ODE_SETTINGS,
        lambda u, v: [u - u * v, u * v - v],
        (1.5, 1),
    ),
}
INTEGRALS = {
    "rlc_integral": Case(
        lambda t, u, integral: grad(u, t) + 2 * u + 5 * integral - 1,
        lambda t, n: (1 - torch.exp(-t)) * n,
        ODE_SETTINGS,
        kernel=lambda t, s: 1.0,
    ),
    "memory": Case(
        lambda t, u, integral: grad(u, t) + integral - (1 + (2 + t) * torch.log(1 + t) - t),
        lambda t, n: 1 + (1 - torch.exp(-t)) * n,
        ODE_SETTINGS,
        kernel=lambda t, s: 1 / (1 + t - s),
    ),
}
PDES = {
    "burgers": Case(
        lambda p, u: grad(u, p, j=0) + u * grad(u, p, j=1) - 0.01 / np.pi * hessian(u, p, i=1, j=1),
        lambda p, n: -torch.sin(np.pi * p[:, 1:]) + p[:, :1] * (1 - p[:, 1:] ** 2) * n,
        [([20] * 4, 4000, 500)],
    ),
    "heat": Case(
        lambda p, u: grad(u, p, j=0) - 0.4 * hessian(u, p, i=1, j=1),
        lambda p, n: torch.sin(np.pi * p[:, 1:]) + 4 * p[:, :1] * p[:, 1:] * (1 - p[:, 1:]) * n,
        [([20] * 3, 1000, 0)],
    ),
    "poisson": Case(
        lambda p, u: (
            hessian(u, p, i=0, j=0)
            + hessian(u, p, i=1, j=1)
            + 5 * np.pi**2 * torch.sin(np.pi * p[:, :1]) * torch.sin(2 * np.pi * p[:, 1:])
        ),
        lambda p, n: 16 * (p * (1 - p)).prod(dim=1, keepdim=True) * n,
        [([20] * 3, 1000, 0)],
    ),
}


class Race:
    """Records the error against the time, with the clock stopped while it scores."""

    def __init__(self, name: str, case: Case) -> None:
        source = find_source(name)
        self.name, self.case, self.problem = name, case, build_problem(source)
        self.low, self.high = np.transpose(self.problem.domain)
        self.points = np.random.default_rng(0).uniform(self.low, self.high, (1000 * len(self.low) ** 2, len(self.low)))
        if slope := case.slope:
            tight = solve_ivp(
                lambda _, y: slope(*y),
                (0, self.high[0]),
                case.start,
                "DOP853",
                rtol=1e-13,
                atol=1e-14,
                dense_output=True,
            )
            self.truth = tight.sol(self.points[:, 0])[: len(self.problem.unknowns)].T
        else:
            self.truth = exact_solution(source, self.problem)[0](self.points)[:, None]

    def error(self, values: np.ndarray) -> float:
        return float((np.linalg.norm(values - self.truth, axis=0) / np.linalg.norm(self.truth, axis=0)).max())

    def run(
        self, advance: Callable[[], Any], predict: Callable[[], np.ndarray], goal: float, limit: float
    ) -> tuple[float, float]:
        """The best error, and when it was first reached."""
        best, when, clock = np.inf, 0.0, 0.0
        while clock < limit and best > goal:
            began = time.process_time()
            advance()
            clock += time.process_time() - began
            if (error := self.error(predict())) < best:
                best, when = error, clock
        return best, when

    def deepxde(self, setting: tuple[list[int], int, int], seed: int, goal: float, limit: float) -> tuple[float, float]:
        hidden, count, adam_steps = setting
        dde.config.set_random_seed(seed)
        box = (
            dde.geometry.Interval(self.low[0], self.high[0])
            if self.problem.is_ode
            else dde.geometry.Rectangle(self.low, self.high)
        )
        network = dde.nn.FNN([len(self.low), *hidden, len(self.problem.shown)], "tanh", "Glorot normal")
        nodes, shares = map(torch.tensor, np.polynomial.legendre.leggauss(GAUSS_NODES))

        def with_integral(t: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
            """By Gauss's rule, as DeepXDE's IDE does, but without building a matrix in Python at every step."""
            end = t.detach()
            s = end * (nodes + 1) / 2
            values = self.case.kernel(end, s) * network(s.reshape(-1, 1)).reshape(s.shape)
            return self.case.residual(t, u, end / 2 * (values @ shares)[:, None])

        data = dde.data.PDE(box, with_integral if self.case.kernel else self.case.residual, [], num_domain=count)
        middle, half = torch.tensor((self.low + self.high) / 2), torch.tensor((self.high - self.low) / 2)
        network.apply_feature_transform(lambda p: (p - middle) / half)
        network.apply_output_transform(self.case.transform)
        model = dde.Model(data, network)
        # Unscaled, the loss falls below the fixed thresholds inside torch's L-BFGS and progress stops.
        weights = [1e10] * len(self.problem.shown)
        steps = 20 if self.problem.is_ode else 100
        dde.optimizers.set_LBFGS_options(maxcor=100, ftol=0, gtol=0)
        dde.optimizers.LBFGS_options.update(iter_per_step=steps, fun_per_step=2 * steps)

        def advance() -> None:
            if model.opt is None:
                if adam_steps:
                    model.compile("adam", lr=2e-3, verbose=0)
                    model.train(iterations=adam_steps, verbose=0)
                model.compile("L-BFGS", loss_weights=weights, verbose=0)
            model.train_step(data.train_x, None, None)  # one call of the optimiser, without DeepXDE's logging

        return self.run(advance, lambda: model.predict(self.points), goal, limit)

    def neurodiffeq_solver(self, **options: Any) -> Any:
        from neurodiffeq import diff
        from neurodiffeq.conditions import IVP
        from neurodiffeq.solvers import Solver1D

        slope, start = self.case.slope, self.case.start
        assert slope is not None
        if len(start) > len(self.problem.unknowns):
            conditions, system = [IVP(0, *start)], lambda u, t: [diff(u, t, order=2) - slope(u, diff(u, t))[1]]
        else:
            conditions = [IVP(0, value) for value in start]
            system = lambda *a: [diff(u, a[-1]) - f for u, f in zip(a, slope(*a[:-1]))]  # noqa: E731
        return Solver1D(system, conditions, t_min=0, t_max=self.high[0], n_batches_valid=0, **options)

    def epochs(self) -> np.ndarray:
        """Seconds for an Adam epoch of the textbook network, ours with its set-up and estimate, and neurodiffeq's."""
        from neurodiffeq.conditions import IVP
        from neurodiffeq.generators import Generator1D, StaticGenerator
        from neurodiffeq.networks import FCNN

        unknowns = len(self.problem.unknowns)
        points = StaticGenerator(Generator1D(EPOCH_POINTS, 0.0, self.high[0], "equally-spaced"))
        solver = self.neurodiffeq_solver(train_generator=points, nets=[FCNN(1, 1) for _ in range(unknowns)])
        if unknowns > 1:  # one network for all of them, as ours is
            solver.nets = [FCNN(1, unknowns)] * unknowns
            solver.optimizer = torch.optim.Adam(solver.nets[0].parameters())
            for index, condition in enumerate(solver.conditions):
                IVP.set_impose_on(condition, index)
        settings = {
            "network": {"name": "mlp", "width": 32, "depth": 2},
            "optimizer": {"name": "adam", "epochs": EPOCHS},
            "collocation": {"points": EPOCH_POINTS, "adaptive": False},
        }
        seconds = np.empty((3, 2))
        for times in seconds:
            began = time.process_time()
            ucde.train(self.name, scaling=False, **settings)
            between = time.process_time()
            solver.fit(EPOCHS, tqdm_file=None)
            times[:] = between - began, time.process_time() - between
        return seconds.min(axis=0) / EPOCHS

    def neurodiffeq(self, seed: int) -> tuple[float, float]:
        torch.manual_seed(seed)
        solver = self.neurodiffeq_solver()

        def predict() -> np.ndarray:
            return np.reshape(
                solver.get_solution(best=False)(self.points[:, 0], to_numpy=True), (len(solver.conditions), -1)
            ).T

        return self.run(lambda: solver.fit(100, tqdm_file=None), predict, ODE_ERROR, NEURODIFFEQ_LIMIT_S)

    def ucde(self, seed: int, goal: float) -> tuple[float, float, float]:
        """The error, the time of stage 1 and that of the whole call, which is given the goal as its tolerance."""
        clear_cache()
        compiled._compile.cache_clear()
        source = {key: value for key, value in find_source(self.name).items() if key != "extrapolate"}
        began = time.process_time()
        posterior = ucde.train(source, tolerance=goal, seed=seed)
        seconds = time.process_time() - began
        first_stage = min(posterior.report.metrics["time/stage1"], seconds)  # which is by the wall's clock
        return self.error(posterior.marginals(self.points).mean[:, : len(self.problem.shown)]), first_stage, seconds


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def shown(results: Any) -> str:
    error, seconds, *_ = np.median(results, axis=0)
    return f"{error:.0e} in {seconds:.3g} s"


def main(kind: str, seeds: range, error: float) -> None:
    dde.config.set_default_float("float64")
    for name in ("logistic", "wave"):  # loads the libraries
        ucde.train(name)
    if kind == "epoch":
        row("Problem", "ucde (ms)", "neurodiffeq (ms)", "Times faster")
        row(*["---"] * 4)
        for name, case in ODES.items():
            ours, theirs = Race(name, case).epochs()
            row(name, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}")
        return
    ratios, is_ode = [], kind == "ode"
    row("Problem", "ucde", "Its whole call", "DeepXDE", "Ratio", "Over the seeds", *["neurodiffeq"] * is_ode)
    row(*["---"] * (6 + is_ode))
    for name, case in {"ode": ODES, "integral": INTEGRALS, "pde": PDES}[kind].items():
        race, (goal, limit) = Race(name, case), (0.0, PDE_LIMIT_S) if kind == "pde" else (error, ODE_LIMIT_S)
        with contextlib.redirect_stdout(io.StringIO()):
            trials = np.array(
                [[race.deepxde(setting, seed, goal, limit) for seed in seeds] for setting in case.settings]
            )
        theirs = min(trials, key=lambda trial: (max(np.median(trial[:, 0]), goal), np.median(trial[:, 1])))
        ours = np.array([race.ucde(seed, max(goal, reached)) for seed, (reached, _) in zip(seeds, theirs)])
        each = theirs[:, 1] / ours[:, 1]
        ratios.append(np.median(each))
        beside = [shown([race.neurodiffeq(seed) for seed in seeds])] if is_ode else []
        whole = f"{np.median(ours[:, 2]):.3g} s"
        row(
            name,
            shown(ours),
            whole,
            shown(theirs),
            f"{ratios[-1]:.0f}",
            f"{each.min():.0f} to {each.max():.0f}",
            *beside,
        )
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.0f}")


if __name__ == "__main__":
    main(
        sys.argv[1],
        range(int(sys.argv[2]) if len(sys.argv) > 2 else 3),
        float(sys.argv[3]) if len(sys.argv) > 3 else ODE_ERROR,
    )
