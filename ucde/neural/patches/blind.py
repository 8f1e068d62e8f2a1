"""Patches whose points could pass over a narrow feature of the problem."""

from collections.abc import Iterator

import numpy as np
import sympy

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.space import Space
from ucde.neural.patches.field import Field
from ucde.neural.patches.pulses import TAIL, pulse_cells
from ucde.problems.breaks import constants_of, features_of, inside, known_parts
from ucde.problems.functions import Switch
from ucde.problems.narrow import PIECES_IN_A_BOX, STEEP, Formula, refine
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import normal_symbol, terms_in, with_values

NEGLIGIBLE = 0.1  # of the target: a share of a term's integral that may stay unseen
SHORTEST = 1e-11  # of an axis: coordinates within a shorter patch would be mostly rounding


def _between_interfaces(problem: Problem, expression: sympy.Expr) -> sympy.Expr:
    """With both branches of each step that the patches follow anyway, and with a normal in no special direction."""
    if not problem.geometry:
        return expression
    fixed, followed = constants_of(problem, None), problem.geometry.interfaces
    known: dict[sympy.Expr, sympy.Expr] = {
        normal_symbol(axis): sympy.Float(1 / (2 + axis**0.5)) for axis in problem.space
    }
    for switch in expression.atoms(Switch):
        triggers = [with_values(trigger, fixed) for trigger in switch.jump_triggers]
        if triggers and all(trigger in followed or -trigger in followed for trigger in triggers):
            known[switch] = sympy.S.Half
    return expression.xreplace(known)


def _known(space: Space) -> Iterator[tuple[Formula, Relation | None]]:
    """Each part of the equations and conditions that may be narrow, and the condition if it is one."""
    problem = space.problem
    constants = constants_of(problem, None)
    for relation in (*problem.equations, *problem.conditions):
        for part in dict.fromkeys(known_parts(_between_interfaces(problem, relation.residual))):
            if part.free_symbols & set(problem.variable_symbols):
                yield Formula(part, problem.variable_symbols, constants), relation if relation.places else None


def _moving(space: Space, field: Field) -> Iterator[tuple[Formula, None]]:
    problem = space.problem
    for part in features_of(problem).moving:
        part = _between_interfaces(problem, part)
        terms = terms_in([part])

        def terms_at(points: np.ndarray, terms: tuple = terms) -> np.ndarray:
            return field.evaluate(np.pad(points.T, [(0, 0), (0, len(problem.priors))]), terms)

        symbols = [term.symbol for term in terms]
        yield Formula(part, problem.variable_symbols, constants_of(problem, None), symbols, terms_at), None


class Blindness:
    """A patch sees a formula if one round of the finder's splitting resolves it there."""

    def __init__(self, space: Space, target: float) -> None:
        self.space, self.share, self.known = space, NEGLIGIBLE * target, list(_known(space))
        self.has_shortened = False  # whether a feature has made a slab too long
        self.peaks: dict[object, np.ndarray] = {}  # of each formula's sources, so far
        for formula, _ in self.known if space.time is not None else ():
            self.peaks[formula.expression] = TAIL * pulse_cells(space.problem, formula).peaks

    def of_problem(self, cover: Cover) -> np.ndarray:
        """For each leaf and axis, whether the leaf must be halved along it."""
        return self._along(cover, self.known)

    def of_solution(self, field: Field) -> np.ndarray:
        """The same for functions of the unknowns."""
        return self._along(field.cover, list(_moving(self.space, field)))

    def _along(self, cover: Cover, formulas: list) -> np.ndarray:
        mesh, variables = cover.mesh, self.space.variables
        along = np.zeros(mesh.low.shape, bool)
        for formula, condition in formulas:
            leaves = cover.leaves_under(condition) if condition else np.unique(cover.leaves)
            if len(leaves):
                low, high = inside(mesh.low[leaves, :variables].T, mesh.high[leaves, :variables].T)
                chosen, axes = self._unseen(formula, low, high)
                along[leaves[chosen], axes] = True
                if condition and not condition.places[0].is_named:
                    self._towards_side(along, mesh, leaves[chosen], axes, condition.places[0].axis)
        return along & (mesh.high - mesh.low > SHORTEST * self.space.lengths)

    def _towards_side(self, along: np.ndarray, mesh: Mesh, leaves: np.ndarray, axes: np.ndarray, across: int) -> None:
        """A feature on a side reaches about as deep as it is wide. Slivers must not run across the whole domain."""
        shares, is_spatial = (mesh.high - mesh.low) / self.space.lengths, self.space.is_spatial
        along[leaves, across] |= is_spatial[axes] & is_spatial[across] & (shares[leaves, across] > shares[leaves, axes])

    def _unseen(self, formula: Formula, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = refine(formula, low, high, limit=0)
        if not (whole.steepness > STEEP).any():
            return np.empty((2, 0), int)  # type: ignore[return-value]
        parts = refine(formula, low, high, limit=PIECES_IN_A_BOX * len(whole), rounds=1)
        peaks = self.peaks[formula.expression] = np.maximum(parts.peaks, self.peaks.get(formula.expression, 0))
        narrowness = parts.narrowness(peaks)
        hidden = np.where(narrowness > STEEP, parts.effect, 0).max(axis=0) * parts.volumes
        seen = np.nan_to_num(np.abs(parts.values), posinf=0) @ parts.volumes
        chosen = np.unique(parts.parent[hidden > self.share * seen])
        return chosen, whole.axis[whole.narrowness(peaks)[:, chosen].argmax(axis=0), chosen]
