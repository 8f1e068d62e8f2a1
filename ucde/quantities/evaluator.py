"""The value of an expression for each of a posterior's drawn functions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import sympy

from ucde.functions import Drawable
from ucde.marginals import Array
from ucde.problems import functionals
from ucde.problems.breaks import distinct, jumps
from ucde.problems.compiled import evaluate
from ucde.problems.definitions import END_SLACK
from ucde.problems.functionals import Functional, OverSpace, Reading, SpaceIntegral, nesting
from ucde.problems.ranges import require_known_arguments_in_range, table_arguments
from ucde.quantities import reductions
from ucde.quantities.features import Line
from ucde.quantities.panels import NODES, resolved
from ucde.quantities.space import Region, integral_over, maximum_over

Places = Mapping[sympy.Symbol, Array]  # the free variables, each with one value for every member of a batch

REDUCERS: dict[type, type[reductions.Reducer]] = {
    functionals.Integral: reductions.Integral,
    functionals.Maximum: reductions.Maximum,
    functionals.Argmax: reductions.Argmax,
    functionals.First: reductions.First,
}
VALUES_AT_ONCE = 10_000_000
# The cells to start from and to end at, by how many variables run at once. Their product is what costs.
CELLS = {1: (2048, 8192), 2: (20, 128), 3: (4, 16), 4: (2, 5)}
FEWEST_CELLS = 16
SHORTEST = 1e-13  # of a cell, relative to its position or the range
SAME_PLACE = 1e-10  # of the range: an edge this near to a jump stands for that jump
# Of the spread, that the cells may add to a draw's error. A solver's error is rough, and only its size matters.
DRAWS_SHARE, MEMBERS_SHARE = 0.3, 0.02


@dataclass(frozen=True)
class _Sweep:
    """How one reduction runs over its index."""

    kind: type[reductions.Reducer]
    body: sympy.Expr
    index: sympy.Symbol
    line: Line
    first_cells: int
    most_cells: int


class Evaluator:
    """Results are (rows, batch), or have one row where all functions agree. Row 0 is the central function's."""

    def __init__(self, posterior: Drawable, count: int, seed: int, given: tuple[float, ...] = ()) -> None:
        """A posterior that is conditional on uncertain parameters is `given` their values."""
        self.posterior, self.problem, self.seed, self.given = posterior, posterior.problem, seed, given
        self.functions, self.rows = posterior.functions(count, seed), 1 + count
        parameters = self.problem.parameter_values([given]) if given else self.functions.parameters
        self.parameters = dict(zip(self.problem.parameter_symbols, parameters.T[:, :, None]))
        self.has_members = len(self.functions.parameters) > 1
        self.scores = np.vstack([np.zeros(2), np.random.default_rng([seed, 6]).standard_normal((count, 2))])
        self.poles: list[str] = []  # where something grew without bound
        self._sweep = lru_cache(maxsize=256)(self._new_sweep)
        self._constants: dict[sympy.Expr, tuple[Array, list[str]]] = {}

    def values(self, expressions: Sequence[sympy.Expr], places: Places) -> list[Array]:
        parts = list(dict.fromkeys(part for expression in expressions for part in _outermost(expression)))
        known = {**self.parameters, **{symbol: values[None] for symbol, values in places.items()}}
        known |= self._readings([part for part in parts if isinstance(part, Reading)], places)
        known |= {part: self._reduction(part, places) for part in parts if isinstance(part, functionals.Reduction)}
        known |= {part: self._over_space(part, places) for part in parts if isinstance(part, OverSpace)}
        batch = max(map(len, places.values()), default=1)
        results = (self._formula(expression, known) for expression in expressions)
        return [np.broadcast_to(result, (len(result), batch)) for result in results]

    def _formula(self, expression: sympy.Expr, known: Mapping[sympy.Expr, Array]) -> Array:
        if expression in known:
            return known[expression]
        local, parts, symbols = _with_symbols(expression)
        inputs = [known[part] for part in parts] or [np.zeros((1, 1))]
        for argument in table_arguments(local):
            argument.require_in_range(evaluate([argument.expression], symbols, [each[:1] for each in inputs]))
        result = evaluate([local], symbols, inputs)[..., 0]
        if self.has_members or not np.isnan(result).any():
            return result
        # The solver's error may carry a draw out of the formula's range, as under a root, where the truth is not.
        has_strayed = np.isnan(result) & np.isfinite(sum(inputs))
        return np.where(has_strayed, result[:1], result)

    def _readings(self, readings: list[Reading], places: Places) -> dict[Reading, Array]:
        groups, found = defaultdict(list), dict[Reading, Array]()
        for reading in readings:
            groups[reading.coordinates].append(reading)
        for coordinates, group in groups.items():
            positions = self.values(coordinates, places)
            own = next((axis for axis, rows in enumerate(positions) if (rows != rows[0]).any()), None)
            if own is None:
                values = self._derivatives(np.column_stack([rows[0] for rows in positions]), group)
                found |= dict(zip(group, np.moveaxis(values, -1, 0)))
                continue
            for reading in group:  # each draw is read at a place of its own
                index = sympy.Dummy("index")
                body, ends = reading.moved(own, index), [positions[own]] * 2
                found[reading] = self._reduced(reductions.Value, body, index, ends, places)
        return found

    def _derivatives(self, points: Array, readings: list[Reading]) -> Array:
        on_extent = np.clip(points, *np.transpose(self.problem.extent))
        is_near = np.abs(points - on_extent) <= END_SLACK * np.ptp(self.problem.extent, axis=1)
        is_known = np.isfinite(points).all(axis=1, keepdims=True)
        points = np.where(
            is_known & ~is_near, points, np.where(is_known, on_extent, np.mean(self.problem.extent, axis=1))
        )
        require_known_arguments_in_range(self.problem, points)
        points = np.hstack([points, np.tile(self.given, (len(points), 1))])
        is_known &= self.problem.contains(points)[:, None]
        return np.where(is_known, self.functions.derivatives(points, [each.term for each in readings]), np.nan)

    def _over_space(self, node: OverSpace, places: Places) -> Array:
        body, boundary, *bound = node.args
        assert self.problem.geometry
        region = Region.of(self.problem.geometry, int(boundary))
        reducer = integral_over if isinstance(node, SpaceIntegral) else maximum_over
        symbols = [symbol for symbol in places if symbol in node.free_symbols]

        def at(outer: Array) -> Array:
            def integrand(points: Array) -> Array:
                fixed = {symbol: np.full(len(points), value) for symbol, value in zip(symbols, outer)}
                return self.values([body], fixed | dict(zip(bound, points.T)))[0]

            return reducer(region, integrand, self.scores[:, 0])

        if not symbols:
            if node not in self._constants:
                self._constants[node] = at(np.empty(0))[:, None], []
            return self._constants[node][0]
        distinct_places, copies = np.unique(
            np.column_stack([places[each] for each in symbols]), axis=0, return_inverse=True
        )
        return np.column_stack(list(map(at, distinct_places)))[:, copies]

    def _reduction(self, node: functionals.Reduction, places: Places) -> Array:
        """Worked out once for each distinct value of the variables that it depends on."""
        body, index, *limits = node.args
        symbols, copies = [symbol for symbol in places if symbol in node.free_symbols], np.zeros(1, int)
        if node in self._constants:
            result, poles = self._constants[node]
            self.poles += poles
            return result
        distinct_places, earlier = {}, len(self.poles)
        if symbols:
            rows, copies = np.unique([places[symbol] for symbol in symbols], axis=1, return_inverse=True)
            distinct_places = dict(zip(symbols, rows))
        result = self._reduced(REDUCERS[type(node)], body, index, self.values(limits, distinct_places), distinct_places)
        if not symbols:
            self._constants[node] = result, self.poles[earlier:]
        return result[:, copies]

    def _reduced(
        self, kind: type[reductions.Reducer], body: sympy.Expr, index: sympy.Symbol, ends: list[Array], places: Places
    ) -> Array:
        """Members of the batch share their cells if they share their range and their features."""
        limits = np.array([np.where(np.isfinite(end), end, np.nan) for end in np.broadcast_arrays(*ends)])
        places = {symbol: values for symbol, values in places.items() if symbol in body.free_symbols}
        sweep = self._sweep(kind, body, index, tuple(places))
        if not places and kind in (reductions.Integral, reductions.Value):  # one function serves the whole batch
            return self._on_panels(sweep, limits, {})
        size = max(VALUES_AT_ONCE // (self.rows * NODES * sweep.most_cells), 1)
        if sweep.line.moves or (kind is not reductions.Value and (limits != limits[..., :1]).any()):
            size = 1
        results = []
        for part in (slice(start, start + size) for start in range(0, limits.shape[-1], size)):
            some = {symbol: values[part] for symbol, values in places.items()}
            results.append(self._on_panels(sweep, limits[..., part], some))
        return np.hstack(results)

    def _new_sweep(
        self, kind: type[reductions.Reducer], body: sympy.Expr, index: sympy.Symbol, outer: tuple[sympy.Symbol, ...]
    ) -> _Sweep:
        first, most = CELLS[min(1 + len(outer) + nesting(body, frozenset({index, *outer})), max(CELLS))]
        most = min(most, VALUES_AT_ONCE // (self.rows * NODES))
        first = min(first, most // (8 if self.has_members else 2))  # beside the spread of the inputs, few will do
        return _Sweep(kind, body, index, Line(self.problem, body, index, outer), max(first, 1), most)

    def _on_panels(self, sweep: _Sweep, limits: Array, places: Places) -> Array:
        """The cells span the `limits`, which are (low and high, rows, batch)."""
        if np.isnan(limits).all():
            return np.full((self.rows, limits.shape[-1]), np.nan)
        start, stop = float(np.nanmin(limits)), float(np.nanmax(limits))
        span, unit = stop - start, stop - start or 1.0
        edges, breaks = np.array([0.0, 1.0]), np.empty(0)
        if span:
            edges, breaks = ((positions - start) / span for positions in self._edges(sweep, start, stop, places))
        batch = max(map(len, places.values()), default=1)

        def function(fractions: Array) -> Array:
            nodes = {symbol: np.repeat(values, len(fractions)) for symbol, values in places.items()}
            (values,) = self.values([sweep.body], {**nodes, sweep.index: np.tile(start + span * fractions, batch)})
            return np.broadcast_to(values, (self.rows, values.shape[1])).reshape(self.rows, batch, -1)

        low, high = (limits - start) / unit
        if sweep.kind is not reductions.Integral:
            low, high = np.minimum(low, high), np.maximum(low, high)
        shortest = SHORTEST * max(abs(start), abs(stop), unit) / unit
        share = MEMBERS_SHARE if self.has_members else DRAWS_SHARE
        reducer = sweep.kind(low, high, breaks, shortest, share, self.scores)
        most_cells = max(sweep.most_cells, 2 * len(edges))
        result = reducer(resolved(function, edges, reducer.nodes, reducer.excess, most_cells, shortest))
        self.poles += [f"{sweep.line.name} = {start + span * round(pole, 9):.6g}" for pole in reducer.poles[:1]]
        if sweep.kind is reductions.Integral:
            return result * span
        return start + unit * result if sweep.kind in (reductions.Argmax, reductions.First) else result

    def _edges(self, sweep: _Sweep, low: float, high: float, places: Places) -> tuple[Array, Array]:
        """The solver's own cells, or an even share of them, and every known feature. Then the jumps alone."""
        line, own = sweep.line, np.array([values[0, 0] for values in self.parameters.values()])
        parameters = np.append(own, [values[0] for values in places.values()])

        def central(readings: list[Reading], positions: Array) -> Array:
            outer = {symbol: np.full(len(positions), values[0]) for symbol, values in places.items()}
            return np.vstack(self.central.values(readings, {**outer, sweep.index: positions}))

        steps = [line.jumps(low, high, parameters), *(jumps(self.problem, axis, low, high, own) for axis in line.axes)]
        fixed = np.r_[low, distinct(np.concatenate(steps), low, high), high]
        joins = distinct(np.concatenate([[], *(self.functions.joins[axis] for axis in line.axes)]), low, high)
        even = np.linspace(low, high, min(sweep.first_cells, FEWEST_CELLS) + 1)
        stride = len(joins) // sweep.first_cells + 1
        others = [*joins[stride // 2 :: stride], *even, *line.pulses(low, high, parameters)]
        if line.moves or not places:
            mesh = np.r_[low, distinct([*fixed, *others, *joins], low, high), high]
            others += [*line.crossings(mesh, parameters, central)]
        inner = distinct(others, low, high)
        after = fixed.searchsorted(inner)
        is_apart = np.minimum(inner - fixed[after - 1], fixed[after] - inner) > SAME_PLACE * (high - low)
        return np.union1d(fixed, inner[is_apart]), fixed[1:-1]

    @cached_property
    def central(self) -> "Evaluator":
        return Evaluator(self.posterior, 0, self.seed, self.given)


def _outermost(expression: sympy.Expr) -> Iterator[Functional]:
    if isinstance(expression, Functional):
        yield expression
        return
    for part in expression.args:
        yield from _outermost(part)


@lru_cache(maxsize=1024)
def _with_symbols(expression: sympy.Expr) -> tuple[sympy.Expr, list[sympy.Expr], list[sympy.Symbol]]:
    """As a plain formula: that, the parts that it takes, and their symbols in it."""
    parts = [*dict.fromkeys(_outermost(expression))]
    outside = expression.xreplace({part: sympy.Symbol(f"a{number}") for number, part in enumerate(parts)})
    parts += sorted(outside.free_symbols & expression.free_symbols, key=sympy.default_sort_key)
    symbols = [sympy.Symbol(f"a{number}") for number in range(max(len(parts), 1))]
    return expression.xreplace(dict(zip(parts, symbols))), parts, symbols
