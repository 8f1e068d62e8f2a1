"""One network on one box of the domain, wrapped in the transform that enforces its conditions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import factorial, prod

import numpy as np
import sympy
import torch
from torch import Tensor

from ucde.neural.domain.sampling import box_points, distinct_rows, placed, unit_points
from ucde.neural.focus import Focus
from ucde.neural.models.jets import Streams, streams_for
from ucde.neural.models.network import Network
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.relations import at_points
from ucde.neural.transforms.axis import RATE, AxisTransform, Functional, axis_transform
from ucde.neural.transforms.stencil import Reading, Stencil
from ucde.problems.breaks import jumps
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Place, Term, variable_symbol

MAX_RAMPS = 32
POINTS_PER_CHUNK = 2048


@dataclass(frozen=True)
class LinearCondition:
    """Σ coefficient · term = data, where the data may vary along the side."""

    coefficients: tuple[tuple[Term, float], ...]
    data: sympy.Expr

    @property
    def axis(self) -> int:
        place = self.coefficients[0][0].at
        assert place is not None
        return place.axis


@dataclass(frozen=True, eq=False)
class Enforcement:
    problem: Problem
    transform: str
    linear: tuple[LinearCondition, ...]  # these shape the starting curve, and hold exactly unless `penalty` is chosen
    soft: tuple[Relation, ...]  # these join the loss
    scaling: bool = True  # without it, outputs, residuals and the exponential are in the user's own units

    @cached_property
    def pinned(self) -> list[tuple[int, Place]]:
        """The unknowns whose value the problem's conditions fix exactly, and where."""
        singles = [c.coefficients[0][0] for c in self.linear if len(c.coefficients) == 1]
        exact = self.transform != "penalty"
        return [(term.unknown, term.at) for term in singles if exact and term.at and not any(term.orders)]


@dataclass(frozen=True, eq=False)
class Window:
    """Along each axis s = (x - origin) / length runs from 0 to 1, so a window that looks backwards has length < 0."""

    plan: Enforcement
    origin: np.ndarray
    length: np.ndarray
    focus: Focus
    scales: np.ndarray  # of the network's outputs, in the user's units
    previous: "Window | None" = None  # whose final state this window starts from
    network: Network = TanhNetwork((0,))
    weights: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))
    base: Callable[[np.ndarray, Sequence[Term]], np.ndarray] | None = (
        None  # a solution to correct, in place of the lift
    )
    shares_ramps: bool = False  # all unknowns bend as the one of the highest order does, as in some saved runs

    @property
    def problem(self) -> Problem:
        return self.plan.problem

    @property
    def value_terms(self) -> list[Term]:
        return [Term(unknown, (0,) * len(self.origin)) for unknown in range(len(self.scales))]

    @property
    def soft_conditions(self) -> tuple[Relation, ...]:
        return () if self.previous else self.plan.soft

    @cached_property
    def _carried_terms(self) -> list[Term]:
        """An algebraic unknown starts from its last value, but is free to jump."""
        return [Term(u, (n,)) for u, (order,) in enumerate(self.problem.orders.tolist()) for n in range(max(order, 1))]

    def _transform(self, axis: int, enforced_only: bool) -> AxisTransform:
        if self.previous:
            terms = [t for t in self._carried_terms if self.problem.orders[t.unknown, 0] or not enforced_only]
            functionals: tuple[Functional, ...] = tuple((((term.unknown, term.orders[0], 0.0), 1.0),) for term in terms)
        else:
            conditions = [] if enforced_only and self.plan.transform == "penalty" else self._conditions(axis)
            functionals = tuple(
                tuple(
                    (
                        (term.unknown, term.orders[axis], self.local(term.at)),
                        value / self.length[axis] ** term.orders[axis],
                    )
                    for term, value in condition.coefficients
                )
                for condition in conditions
            )
        one_sided = all(s == 0 for functional in functionals for (_, _, s), _ in functional)
        # The lift is always a polynomial: from one end that is the Taylor series, which leaves the network least to do.
        exponential = enforced_only and one_sided and self.plan.transform != "polynomial"
        rate = RATE if self.plan.scaling else float(abs(self.length[axis]))
        return axis_transform(functionals, len(self.scales), rate if exponential else 0.0, self.problem.hidden)

    def _conditions(self, axis: int) -> list[LinearCondition]:
        return [condition for condition in self.plan.linear if condition.axis == axis]

    def local(self, place: Place | None) -> float:
        assert place is not None
        return float((place.position - self.origin[place.axis]) / self.length[place.axis]) + 0.0

    def lift(self, points: np.ndarray, terms: Sequence[Term], first_axis: int = 0) -> np.ndarray:
        """The guess or zero, corrected to meet the conditions on the axes from `first_axis`, as (terms, points)."""
        problem, axis = self.problem, first_axis
        if self.base:
            return self.base(points, terms)
        if axis == len(self.origin):
            if self.previous or not problem.guess:
                return np.zeros((len(terms), len(points)))
            guesses = [partial_derivative(problem.guess.get(term.unknown, sympy.S.Zero), term.orders) for term in terms]
            return at_points(problem, guesses, points)
        result = self.lift(points, terms, axis + 1)
        transform = self._transform(axis, enforced_only=False)
        if not transform.functionals:
            return result
        s = (points[:, axis] - self.origin[axis]) / self.length[axis]
        powers = transform.powers(s, max(term.orders[axis] for term in terms))
        along_side = [term.derivative(axis, -term.orders[axis]).orders for term in terms]
        gaps = {orders: self._gaps(points, axis, orders) for orders in set(along_side)}
        for row, (term, orders) in enumerate(zip(terms, along_side)):
            cardinals = transform.cardinals[:, term.unknown]
            used = np.flatnonzero(cardinals.any(axis=0))
            shapes = powers[term.orders[axis]] @ cardinals[:, used] / self.length[axis] ** term.orders[axis]
            result[row] += (shapes.T * gaps[orders][used]).sum(axis=0)
        return result

    def _gaps(self, points: np.ndarray, axis: int, along_side: tuple[int, ...]) -> np.ndarray:
        """Derivatives along the side of g_j - C_j[the lift of the later axes], as (conditions, points)."""
        if self.previous:
            orders = np.array([term.orders for term in self._carried_terms])
            return self.previous.final_state(points[:, 1:]) * self.length[0] ** orders
        conditions = self._conditions(axis)
        gaps = at_points(
            self.problem, [partial_derivative(condition.data, along_side) for condition in conditions], points
        )
        if axis + 1 < len(self.origin) or self.problem.guess:
            for gap, condition in zip(gaps, conditions):
                for term, value in condition.coefficients:
                    shifted = Term(term.unknown, tuple(a + b for a, b in zip(term.orders, along_side)))
                    gap -= value * self.lift(placed(points, term.at), [shifted], axis + 1)[0]
        return gaps

    @cached_property
    def _final_states(self) -> dict[bytes, np.ndarray]:
        return {}

    def final_state(self, uncertain: np.ndarray) -> np.ndarray:
        """Remembered, since each later window asks for it through all those between."""
        distinct, index = uncertain[:1], np.zeros(len(uncertain), dtype=int)
        if uncertain.shape[1]:
            distinct, index = distinct_rows(uncertain)
        key, waiting = distinct.tobytes(), []
        window: Window | None = self
        while window and key not in window._final_states:
            waiting.append(window)
            window = window.previous
        for window in reversed(waiting):
            if len(window._final_states) >= 16:
                window._final_states.clear()
            ends = np.hstack([np.full((len(distinct), 1), window.origin[0] + window.length[0]), distinct])
            window._final_states[key] = window.evaluate(ends, window._carried_terms)
        return self._final_states[key][:, index]

    @property
    def data_points(self) -> int:
        """How many values determine the network: one for each weight."""
        return self.network.size // self.network.outputs

    def points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return box_points(self, count, rng)

    def importance(self, points: np.ndarray) -> np.ndarray | float:
        """How much each point's parameters count, with a mean of one."""
        return self.focus.weights(self.problem, points[:, len(self.origin) :]) if self.problem.priors else 1.0

    @property
    def state_inputs(self) -> int:
        """A marching bundle also sees the state that it starts from, which may depend wildly on the parameters."""
        return len(self._carried_terms) if self.problem.priors and self.problem.start is not None else 0

    @cached_property
    def _state_range(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.previous
        unit = unit_points(64, len(self.problem.priors), np.random.default_rng(0))
        states = self.previous.final_state(self.focus.values(self.problem, unit))
        low, high = states.min(axis=1), states.max(axis=1)
        return (low + high) / 2, np.maximum((high - low) / 2, 1e-2 * np.abs(low + high) + 1e-300)

    @cached_property
    def ramps(self) -> list[Place]:
        """Steps of the forcing inside the window. Each gives the network an input (s - step)₊^order to bend with."""
        if self.problem.start is not None:
            return []
        places = [Place(a, x) for a, ends in enumerate(self.problem.domain) for x in jumps(self.problem, a, *ends)]
        return places[:MAX_RAMPS]

    def _ramp_powers(self, unknown: int | None) -> tuple[int, ...]:
        """An unknown is as smooth at a step as its own order makes it."""
        orders = self.problem.orders
        own = orders.max(axis=0) if unknown is None or self.shares_ramps else orders[unknown]
        return tuple(int(own[place.axis]) for place in self.ramps)

    def inputs(self, points: np.ndarray, streams: Streams, unknown: int | None = None) -> np.ndarray:
        """The jet of the network's inputs, for that unknown's output. Only patches take ramps and a state."""
        axes, powers = len(self.origin), self._ramp_powers(unknown)
        s = (points[:, :axes] - self.origin) / self.length
        jet = np.zeros((len(streams.orders), len(points), points.shape[1] + len(self.ramps) + self.state_inputs))
        jet[0, :, :axes] = 2 * s - 1
        if self.problem.priors:
            jet[0, :, axes : points.shape[1]] = self.focus.inputs(self.problem, points[:, axes:])
        if self.state_inputs and self.previous:
            middle, radius = self._state_range
            jet[0, :, points.shape[1] :] = (self.previous.final_state(points[:, axes:]).T - middle) / radius
        for stream, orders in enumerate(streams.orders):
            if sum(orders) == 1:
                jet[stream, :, orders.index(1)] = 2
            for column, (place, power) in enumerate(zip(self.ramps, powers), points.shape[1]):
                order = orders[place.axis]
                if order == sum(orders) <= power:
                    past = s[:, place.axis] - self.local(place)
                    binomial = factorial(power) / (factorial(order) * factorial(power - order))
                    jet[stream, :, column] = (past > 0) * binomial * past ** (power - order)
        return jet[..., : self.network.inputs or None]

    def stencil(self, points: np.ndarray, terms: Sequence[Term]) -> Stencil:
        """Terms that are taken at a place are evaluated at the points' projections onto it."""
        offset = np.empty((len(terms), len(points)))
        readings = []
        for place in dict.fromkeys(term.at for term in terms):
            rows = [row for row, term in enumerate(terms) if term.at == place]
            there, free = placed(points, place), [terms[row].moved(None) for row in rows]
            offset[rows] = self.lift(there, free)
            readings += self._readings(there, dict(zip(rows, free)))
        return Stencil(torch.as_tensor(offset, device=self.weights.device), tuple(readings))

    def _readings(self, points: np.ndarray, terms: dict[int, Term]) -> list[Reading]:
        # An entry is (row, unknown, positions so far, orders so far, weights). Each axis expands it into its readings.
        entries: list[tuple[int, int, tuple, tuple, np.ndarray]] = [
            (row, term.unknown, (), (), 1 / np.prod(self.length**term.orders)) for row, term in terms.items()
        ]
        for axis in range(len(self.origin)):
            wanted = sorted({(unknown, terms[row].orders[axis]) for row, unknown, *_ in entries})
            s = (points[:, axis] - self.origin[axis]) / self.length[axis]
            expansions = self._transform(axis, enforced_only=True).readings(s, wanted) if wanted else {}
            entries = [
                (row, source, (*positions, position), (*orders, order), weights * factors)
                for row, unknown, positions, orders, weights in entries
                for position, source, order, factors in expansions[unknown, terms[row].orders[axis]]
            ]
        by_positions = defaultdict(list)
        nothing = (next(iter(terms)), 0, (None,) * len(self.origin), (0,) * len(self.origin), np.zeros(len(points)))
        for row, unknown, positions, orders, weights in entries or [nothing]:
            by_positions[positions, self._ramp_powers(unknown)].append(
                (row, unknown, orders, weights * self.scales[unknown] * prod(map(factorial, orders)))
            )
        readings = []
        for (positions, _), group in by_positions.items():
            rows, unknowns, all_orders, all_weights = zip(*group)
            streams, there = streams_for(all_orders), points.copy()
            for axis, position in enumerate(positions):
                if position is not None:
                    there[:, axis] = self.origin[axis] + position * self.length[axis]
            arrays = (
                self.inputs(there, streams, unknowns[0]),
                rows,
                list(map(streams.orders.index, all_orders)),
                unknowns,
                all_weights,
            )
            inputs, *rest = (torch.as_tensor(np.asarray(array), device=self.weights.device) for array in arrays)
            readings.append(Reading(inputs, streams, *rest))
        return readings

    def evaluate(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """As (terms, points)."""
        layers = self.network.layers(self.weights)
        chunks = np.split(points, range(POINTS_PER_CHUNK, len(points), POINTS_PER_CHUNK))
        return np.hstack([self.stencil(chunk, terms).terms(self.network, layers).cpu().numpy() for chunk in chunks])


@lru_cache(maxsize=4096)
def partial_derivative(expression: sympy.Expr, orders: tuple[int, ...]) -> sympy.Expr:
    for axis, order in enumerate(orders):
        for _ in range(order):
            expression = expression.diff(variable_symbol(axis))
    return expression


def whole_domain(plan: Enforcement, focus: Focus | None = None) -> Window:
    """A window with no network yet. Where conditions sit at an axis's high end alone, it looks backwards."""
    problem = plan.problem
    ends = np.array([box[::-1] if problem.origin(axis) == box[1] else box for axis, box in enumerate(problem.domain)])
    return Window(
        plan, ends[:, 0], ends[:, 1] - ends[:, 0], focus or Focus.of_priors(problem), np.ones(len(problem.unknowns))
    )
