"""The linearised equation with its integrals: GMRES on the integrals' errors, around the solver of the rest."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from ucde.errors import SolveError
from ucde.neural.error.ode import Linearisation
from ucde.neural.kernels.integrals import Integrals
from ucde.neural.solution import Solution

SETTLED = 1e-7  # of the forcing. An error that grows along the domain magnifies what is left
MAX_ITERATIONS = 300
RULE_MARGIN = 4.0  # at a singular point, the finer rule shares most of the error
NEGLIGIBLE = 0.01  # of the residual
CHECKED_EVERY = 5  # nodes, which passes through every place in a cell


class KernelLinearisation(Linearisation):
    most_cells = 800  # the matrices are dense

    def __init__(self, solution: Solution, edges: np.ndarray, uncertain: np.ndarray, sizes: np.ndarray) -> None:
        if len(edges) > self.most_cells + 1:
            raise SolveError(
                "the problem has too many turns, steps or pulses for a kernel of both variables; shorten the domain"
            )
        super().__init__(solution, edges, uncertain, sizes)
        kernels = self.problem.kernels
        self.rows = [kernel.row(self.problem) for kernel in kernels]
        self.read = [[self.index_of[term] for term in kernel.terms] for kernel in kernels]
        self.integrals = [Integrals(self.problem, kernel, self.points[:, 0], edges) for kernel in kernels]
        self.matrices = [each.slopes(self.at_nodes[read]) for each, read in zip(self.integrals, self.read)]
        self.at_solution = self._values(self.at_nodes)
        self.residuals[self.rows] -= self.at_solution

    @property
    def is_linear(self) -> bool:
        return super().is_linear and all(kernel.is_linear for kernel in self.problem.kernels)

    def _values(self, terms: np.ndarray) -> np.ndarray:
        return np.array([each.values(terms[read]) for each, read in zip(self.integrals, self.read)])

    def residuals_at(self, terms: np.ndarray) -> np.ndarray:
        residuals = super().residuals_at(terms)
        residuals[self.rows] -= self._values(terms)
        return residuals

    def solve(
        self, forcing: np.ndarray, misfits: np.ndarray, jumps: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        local, units = super().solve, self.sizes[[kernel.unknown for kernel in self.problem.kernels], None]

        def as_forcing(changes: np.ndarray) -> np.ndarray:
            result = np.zeros_like(forcing)
            result[self.rows] = -units * changes.reshape(len(self.rows), -1)
            return result

        def changes_by(terms: np.ndarray) -> np.ndarray:
            parts = [sum(map(np.matmul, own, terms[read])) for own, read in zip(self.matrices, self.read)]
            return (np.array(parts) / units).ravel()

        first = changes_by(local(forcing, misfits, jumps)[0])
        operator = LinearOperator(
            (len(first),) * 2, lambda v: v - changes_by(local(as_forcing(v), 0 * misfits)[0]), dtype=float
        )
        changes, has_failed = first, True
        if np.isfinite(first).all():
            changes, has_failed = gmres(operator, first, rtol=SETTLED, restart=MAX_ITERATIONS, maxiter=1)
        if has_failed:
            raise SolveError(
                "the error of the equations with their integrals could not be estimated: they may have no unique "
                "solution, or an integral may be infinite; check the kernel, or shorten the domain"
            )
        return local(forcing + as_forcing(changes), misfits, jumps)

    def unseen(self) -> np.ndarray | float:
        """What a finer rule for the integrals would change."""
        x = self.points[:, 0]
        forcing, some = np.zeros_like(self.residuals), np.r_[: len(x) - 1 : CHECKED_EVERY, len(x) - 1]
        for kernel, row, read, values in zip(self.problem.kernels, self.rows, self.read, self.at_solution):
            finer = Integrals(self.problem, kernel, x[some], self.edges, parts=2).values(self.at_nodes[read])
            forcing[row] = np.interp(x, x[some], RULE_MARGIN * np.abs(finer - values[some]))
        if np.all(forcing.max(axis=1) <= NEGLIGIBLE * np.abs(self.residuals).mean(axis=1)):
            return 0.0
        return np.abs(self.of_unknowns(self.solve(forcing, 0 * self.misfits)[0]))
