"""Which eigenvalue of an ODE is the nearest to its starting value, and a rough curve from which the solvers find it.

Newton's method alone would end at any eigenvalue, or at none, since zero solves the equations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs, splu

from ucde.errors import NOT_UNIQUE, InputError, SolveError
from ucde.problems.breaks import jumps, pulses
from ucde.problems.build import build_problem
from ucde.problems.complex_values import complex_names, part_names
from ucde.problems.problem import Problem, Relation
from ucde.problems.slopes import slope
from ucde.problems.symbols import Term, terms_in
from ucde.problems.terms.pencil import Pencil
from ucde.problems.terms.sketch import Sketch

FIRST_CELLS, MAX_SIZE = 32, 60_000  # the second counts coefficients
END_CELLS = 4.0 ** -np.arange(3, 7)  # of the domain: a bound state may be far smaller than that
CANDIDATES = 4
RESOLVED = 1e-5  # the roughness of a cell
SHIFT = 1e-4  # of the number: keeps the matrix regular if the starting value is an eigenvalue itself
STEP = 1e-6  # of the number, for the matrix's slope
SETTLED = 1e-7  # of the number
REAL = 1e-6  # of the number: a smaller imaginary part is rounding
MAX_FOLLOWED = 30  # linearisations
LOBE = 0.1  # of the peak: where an eigenfunction's first lobe has begun
LEAST_START = 0.02  # of the gap to the next eigenvalue
AMPLITUDES = 10.0 ** np.arange(-12, 13)


@dataclass(frozen=True)
class _Mode:
    value: complex
    vector: np.ndarray  # complex
    is_double: bool = False


@dataclass(frozen=True)
class Aim:
    """The problem with its start, and the disc in which only the chosen eigenvalue lies, if that is known."""

    problem: Problem
    value: complex = 0.0
    reach: float = np.inf

    def require_met(self, mean_at: Callable[[np.ndarray], np.ndarray]) -> None:
        if self.reach == np.inf:
            return
        found = complex(*mean_at(np.array(self.problem.domain)[:, :1])[0, list(self.problem.numbers)])
        if not abs(found - self.value) <= self.reach:
            raise SolveError(
                f"the eigenvalue nearest to the starting value lies near {_text(self.value)}, but the iteration ended "
                f"at {_text(found)}; try the other of `train` and `solve`, or a smaller domain"
            )


def _text(value: complex, digits: int = 6) -> str:
    return f"{value.real:.{digits}g}" + f" {value.imag:+.{digits}g}*i" * bool(value.imag)


def at_rest(problem: Problem, relation: Relation) -> bool:
    """Whether zero meets it, whatever the numbers are."""
    zero = {term.symbol: sympy.S.Zero for term in relation.terms if term.unknown not in problem.numbers}
    return bool(relation.residual.xreplace(zero) == 0)


def _is_linear(problem: Problem, relations: list[Relation]) -> bool:
    """In all but the numbers."""
    pairs = ((each, term) for each in relations for term in each.terms if term.unknown not in problem.numbers)
    slopes = [slope(each.residual, term.symbol) for each, term in pairs]
    return all(term.unknown in problem.numbers for term in terms_in(slopes))


def aimed(problem: Problem) -> Aim:
    """Unchanged unless it is an ODE with one number whose equations zero solves."""
    if not problem.is_ode or len(problem.source.get("solve_for") or ()) != 1 or not (extra := _sizing(problem)):
        return Aim(problem)
    if problem.kernels:
        raise InputError("solve_for: an eigenvalue of an equation with a kernel of both variables is not supported")
    kept = [each for each in problem.conditions if each not in extra]
    is_linear = _is_linear(problem, [each for each in (*problem.equations, *kept) if not each.is_added])
    if not is_linear and problem.source.get("guess"):
        return Aim(problem)
    equations = [each for each in problem.equations if any(t.unknown not in problem.numbers for t in each.terms)]
    pencil, (nearest, *others) = _resolved(problem, equations, kept)
    if nearest.is_double and is_linear:
        raise SolveError(
            f"{NOT_UNIQUE}: the eigenvalue near {_text(nearest.value)} has several eigenfunctions, as far as seven "
            "digits show; choose one by conditions of symmetry, on half the domain"
        )
    if len(problem.numbers) == 1 and nearest.value.imag:
        raise SolveError(
            f"the eigenvalue nearest to the starting value is complex, near {_text(nearest.value)}; start from a "
            "complex value, and add a condition that fixes the phase"
        )
    gap = min((abs(mode.value - nearest.value) for mode in others), default=np.inf)
    reach = max(gap / 2, RESOLVED * abs(nearest.value)) if is_linear and not problem.priors else np.inf
    return Aim(_started(pencil, nearest, extra, gap), nearest.value, reach)


def _sizing(problem: Problem) -> list[Relation]:
    """The conditions that fix an eigenfunction's size and phase. None if zero does not meet all other relations."""
    given = [each for each in problem.conditions if not each.is_added]
    scaling = {each.text for each in given if not at_rest(problem, each)}
    if len(scaling) != 1 or not all(each.is_added or at_rest(problem, each) for each in problem.equations):
        return []
    names, texts = complex_names(problem.shown), [each.text for each in given]
    # Of complex unknowns, a real condition can only fix the size or the phase.
    extra = [each for each in given if each.text in scaling or (names and texts.count(each.text) == 1)]
    if names and len(extra) == 1:
        raise InputError(
            "conditions: they leave the phase of the eigenfunction free; add one such as "
            f"`im({names[0]}({np.dot([0.6, 0.4], problem.domain[0]):g})) = 0`"
        )
    return extra if len(extra) == len(problem.numbers) else []


def _started(pencil: Pencil, mode: _Mode, extra: list[Relation], gap: float) -> Problem:
    problem, value = pencil.problem, mode.value
    if abs(value) < LEAST_START * gap / 2 < np.inf:  # the start sets the size by which the number's error is judged
        value += LEAST_START * gap
    if len(problem.numbers) > 1 and not value.imag:  # a complex start is what may have made the unknowns complex
        value += 1j * SETTLED**2 * abs(value)
    starts = dict.fromkeys(problem.source["solve_for"], _text(value, 15))
    started = build_problem({**problem.source, "solve_for": starts})
    unknowns = [Term(each, (0,)).symbol for each in range(len(problem.unknowns))]
    curves = Pencil(started, (), (), pencil.edges).values(
        unknowns, _scaled(pencil, mode, extra), _numbers(problem, value)
    )
    return replace(started, sketch=Sketch.of(pencil.nodes, curves, len(problem.shown)))


def _numbers(problem: Problem, value: complex) -> np.ndarray:
    return np.array([value.real, value.imag][: len(problem.numbers)])


def _resolved(problem: Problem, equations: list[Relation], conditions: list[Relation]) -> tuple[Pencil, list[_Mode]]:
    """The modes, nearest first, on cells that resolve them."""
    (low, high), (x,) = problem.domain[0], problem.variable_symbols
    start = complex(*(float(problem.guess[each].xreplace({x: sympy.Float(low)})) for each in problem.numbers))
    shares = np.r_[np.linspace(0, 1, FIRST_CELLS + 1)[1:-1], END_CELLS, 1 - END_CELLS]
    breaks = [low, *jumps(problem, 0, low, high), *pulses(problem, 0, low, high), high]
    edges = low + (high - low) * shares
    edges = np.union1d(breaks, edges[np.abs(edges[:, None] - breaks).min(axis=1) > REAL * (high - low)])
    while (pencil := Pencil(problem, equations, conditions, edges)).size <= MAX_SIZE:
        modes = _modes(pencil, start)
        is_rough = np.max([pencil.roughness(mode.vector) for mode in modes[:2]], axis=0) > RESOLVED
        is_rough &= pencil.halves > REAL * (high - low)  # a singular end is never smooth
        if not is_rough.any():
            return pencil, modes
        edges = np.union1d(edges, (edges[:-1] + pencil.halves)[is_rough])
    raise SolveError("the eigenfunctions near the starting value are too rough to be resolved; start from a lower one")


def _modes(pencil: Pencil, start: complex) -> list[_Mode]:
    """If the number does not enter linearly, as k does in k^2*u, each is followed until it settles."""
    problem, modes = pencil.problem, _linearised(pencil, start, CANDIDATES)
    symbols = [Term(each, (0,)).symbol for each in problem.numbers]
    is_double = sum(abs(mode.value - modes[0].value) <= SETTLED * abs(mode.value) for mode in modes) > len(symbols)
    if any(slope(slope(each.residual, s), s) != 0 for each in pencil.equations for s in symbols) or any(
        term.unknown in problem.numbers for each in pencil.conditions for term in each.terms
    ):
        followed = [_followed(pencil, mode) for mode in modes]
        modes = [mode for mode in followed if mode]
    distinct: list[_Mode] = []
    for mode in sorted(modes, key=lambda mode: abs(mode.value - start)):
        if all(abs(mode.value - other.value) > SETTLED * abs(mode.value) for other in distinct):
            distinct.append(mode)
    if not distinct:
        raise SolveError("no eigenvalue was found near the starting value; start from another")
    return [replace(distinct[0], is_double=is_double), *distinct[1:]]


def _followed(pencil: Pencil, mode: _Mode) -> _Mode | None:
    for _ in range(MAX_FOLLOWED):
        before, found = mode, _linearised(pencil, mode.value, 1)
        if not found:
            break
        mode = found[0]
        if abs(mode.value - before.value) <= SHIFT * abs(mode.value):
            return mode
    return None


def _linearised(pencil: Pencil, value: complex, count: int) -> list[_Mode]:
    """Those of the matrix and its slope by the number, nearest first, by Arnoldi's method on the inverse."""
    problem, scale = pencil.problem, abs(value) or 1.0
    shift = complex(*_numbers(problem, value + SHIFT * scale * (1 + 1j)))
    matrix = pencil.matrix(_numbers(problem, shift))
    change = (pencil.matrix(_numbers(problem, shift + STEP * scale)) - matrix) / (STEP * scale)
    solve, rng = _solver(matrix), np.random.default_rng(0)
    operator = LinearOperator(matrix.shape, lambda vector: -solve(change @ vector), dtype=float)
    try:  # a complex problem has each mode twice, once as its conjugate
        inverses, vectors = eigs(
            operator, count * len(problem.numbers), v0=operator @ rng.standard_normal(pencil.size), tol=SETTLED / 100
        )
    except ArpackNoConvergence as partial:
        inverses, vectors = partial.eigenvalues, partial.eigenvectors
    modes = []
    for inverse, vector in zip(inverses, vectors.T):
        if abs(inverse) > SETTLED**2 * np.abs(inverses).max():
            offset = 1 / inverse
            if len(problem.numbers) > 1 and _is_conjugate(pencil, vector):
                offset, vector = offset.conjugate(), vector.conj()
            found = shift + offset
            modes.append(_Mode(found if abs(found.imag) > REAL * abs(found) else complex(found.real), vector))
    return sorted(modes, key=lambda mode: abs(mode.value - value))


def _solver(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    norms = abs(matrix).max(axis=1).toarray().ravel()
    try:
        factors = splu(sparse.csc_array(matrix / np.where(norms > 0, norms, 1)[:, None]))
    except (RuntimeError, ValueError):
        raise SolveError(
            "the equations are singular when linearised at zero, so no eigenvalue can be chosen; give a `guess`"
        ) from None
    return lambda right: factors.solve(right / norms)


def _is_conjugate(pencil: Pencil, vector: np.ndarray) -> bool:
    """The parts (a, b) of a mode give the eigenfunction a + ib. Those of its conjugate give zero."""
    first = pencil.problem.unknowns.index(part_names(complex_names(pencil.problem.unknowns)[0])[0])
    real, imaginary = vector[pencil.blocks[first]], vector[pencil.blocks[first + 1]]
    return bool(np.linalg.norm(real + 1j * imaginary) < np.linalg.norm(real - 1j * imaginary))


def _scaled(pencil: Pencil, mode: _Mode, extra: list[Relation]) -> np.ndarray:
    """The multiple that meets the `extra` conditions. Of two signs it takes that of the `guess`, or starts upwards."""
    from scipy import optimize  # slow to import, and few problems have an eigenvalue

    problem, numbers = pencil.problem, _numbers(pencil.problem, mode.value)
    curve = pencil.reader(Term(0, (0,))) @ mode.vector
    lobe = curve[(np.abs(curve) > LOBE * np.abs(curve).max()).argmax()]
    if 0 in problem.guess:
        lobe = pencil.values([problem.guess[0]], mode.vector.real, numbers)[0] @ curve or lobe
    unit = mode.vector * np.exp(-1j * np.angle(lobe)) / np.abs(curve).max()
    # The hidden integrals follow from the others, and need not be linear in them.
    solve = _solver(pencil.matrix(_numbers(problem, mode.value + SHIFT * (abs(mode.value) or 1.0))))
    added = [each.residual if each.is_added else sympy.S.Zero for each in pencil.equations]

    def multiple(factor: complex) -> np.ndarray:
        vector = (factor * unit).real
        forcing = np.nan_to_num(pencil.values(added, vector, numbers)).ravel()
        return vector - solve(np.pad(forcing, (0, pencil.size - len(forcing))))

    def misses(factor: complex) -> np.ndarray:
        return pencil.values([each.residual for each in extra], multiple(factor), numbers)[:, 0]

    at_zero = np.linalg.norm(misses(0.0))
    amplitude = next((each for each in AMPLITUDES if not np.linalg.norm(misses(each) - misses(0.0)) < at_zero), 1.0)
    for turn in (1, -1, 1j, -1j)[: 2 * len(numbers)]:
        start = _numbers(problem, turn * (0.8 + 0.1j))
        found = optimize.least_squares(lambda z: np.nan_to_num(misses(amplitude * complex(*z)) / at_zero), start)
        if np.linalg.norm(found.fun) < RESOLVED:
            break
    return multiple(amplitude * complex(*found.x))
