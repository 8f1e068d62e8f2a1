"""A checked differential equation, as every solver receives it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from ucde.problems.functionals import Total
from ucde.problems.functions import Switch
from ucde.problems.priors import Prior
from ucde.problems.scope import Flux
from ucde.problems.symbols import Place, Term, parameter_symbol, terms_in, variable_symbol
from ucde.problems.terms.sketch import Sketch

if TYPE_CHECKING:
    from ucde.problems.data import DataSource
    from ucde.problems.shapes.geometry import Geometry
    from ucde.problems.terms.kernels import Kernel

Box = tuple[tuple[float, float], ...]
TIME_NAMES = ("t", "time")


@dataclass(frozen=True)
class Relation:
    """An equation or a condition: `residual` is its left side minus its right."""

    text: str
    residual: sympy.Expr
    fluxes: tuple[Flux, ...] = ()
    conservative: sympy.Expr | None = None  # the residual with each `Divergence` in it kept, if it has any
    part: sympy.Expr | None = None  # 1 on the part of its boundary where a condition holds
    is_added: bool = False  # by a rewriting, for a hidden unknown

    def mapped(self, function: Callable[[sympy.Expr], sympy.Expr]) -> "Relation":
        conservative = None if self.conservative is None else function(self.conservative)
        return replace(self, residual=function(self.residual), conservative=conservative)

    @property
    def form(self) -> sympy.Expr:
        """The residual, with what jumps in it kept whole."""
        return self.residual if self.conservative is None else self.conservative

    @property
    def sheets(self) -> list[Switch]:
        """The steps of its sources on lines and surfaces, which leave no trace in the residual."""
        if self.conservative is None:
            return []
        return list(sympy.ordered(self.conservative.atoms(Switch) - self.residual.atoms(Switch)))

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return terms_in([self.residual])

    @cached_property
    def places(self) -> tuple[Place, ...]:
        return tuple(sorted({term.at for term in self.terms if term.at}))

    @property
    def axis(self) -> int | None:
        """That of a condition's place."""
        return self.places[0].axis if self.places else None


@dataclass(frozen=True)
class Anchor:
    """A condition that fixes a level: at a `point` of space, or else on the integral of its one term.

    Its terms have no place. The residual of the second kind is the term minus the integral that it must have.
    """

    relation: Relation
    point: tuple[float, ...] | None


@dataclass(frozen=True, eq=False)
class Problem:
    """It holds no `exact`: a solver cannot see the answer."""

    variables: tuple[str, ...]
    unknowns: tuple[str, ...]
    domain: Box
    extent: Box  # the domain widened by `extrapolate`
    parameters: Mapping[str, float]  # in the order of their symbols; an uncertain one stands at its median
    priors: Mapping[str, Prior]  # the uncertain parameters
    equations: tuple[Relation, ...]
    conditions: tuple[Relation, ...]
    guess: Mapping[int, sympy.Expr]  # by unknown
    data: "DataSource | None"
    source: Mapping[str, Any]  # plain data from which `build_problem` makes this problem again
    is_surveyed: bool = False  # whoever posed it has ruled out narrow features along the solution
    quantities: Mapping[str, sympy.Expr] = field(default_factory=dict)  # in which every term is a `Reading`
    boundaries: tuple[str, ...] = ()  # the names of the shape's entries
    shaped: frozenset[int] = frozenset()  # the axes on which the shape depends
    geometry: "Geometry | None" = None  # if there is a shape, a curved interface, or a condition on part of a side
    anchors: tuple[Anchor, ...] = ()
    functions: tuple[str, ...] = ()  # the unknown ones, whose coefficients are among the `priors`
    hidden: int = 0  # how many of the last unknowns only a rewriting has added
    origins: Mapping[int, tuple[str, str]] = field(default_factory=dict)  # of those: their kind, and a relation's text
    numbers: tuple[int, ...] = ()  # the hidden unknowns that stand for numbers. Each has its start as its `guess`
    constraints: tuple[Relation, ...] = ()  # of a PDE, which fix its numbers
    kernels: tuple["Kernel", ...] = ()
    sketch: Sketch | None = None  # of an ODE's eigenfunction

    @property
    def shown(self) -> tuple[str, ...]:
        """The unknowns that are predicted, scored and drawn."""
        return self.unknowns[: len(self.unknowns) - self.hidden]

    @cached_property
    def integrands(self) -> tuple[Relation, ...]:
        """Those of the constraints, and the parts of the kernels that vary along the line. They may be narrow."""
        totals = (total for constraint in self.constraints for total in sympy.ordered(constraint.residual.atoms(Total)))
        parts = [*(total.args[0] for total in totals), *(part for kernel in self.kernels for part in kernel.along_line)]
        return tuple(Relation("", part) for part in parts)

    def with_hidden(self, stem: str, text: str) -> tuple["Problem", Term]:
        """With one more unknown for the relation with this text. Its equation is still to be added."""
        name = next(name for number in count(1) if (name := f"{stem}{number}") not in self.unknowns)
        term = Term(len(self.unknowns), (0,) * len(self.variables))
        origins = {**self.origins, term.unknown: (stem, text)}
        return replace(self, unknowns=(*self.unknowns, name), hidden=self.hidden + 1, origins=origins), term

    def pooled(self, sizes: np.ndarray) -> np.ndarray:
        """The unknowns' sizes, with the parts of a complex value sharing the larger, since one may be zero."""
        sizes = sizes.copy()
        for pool in self._pools:
            sizes[pool] = sizes[pool].max()
        return sizes

    @cached_property
    def _pools(self) -> list[list[int]]:
        pools = [[index, index + 1] for index, name in enumerate(self.shown) if name.startswith("re(")]
        kinds = dict.fromkeys(self.origins.values()) if pools else ()
        return pools + [[index for index, origin in self.origins.items() if origin == kind] for kind in kinds]

    @property
    def space(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.variables)) if axis != self.time)

    @property
    def has_materials(self) -> bool:
        return any(equation.conservative is not None for equation in self.equations)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Whether the shape holds each point. Any point counts if there is no shape."""
        if not self.boundaries or not self.geometry:
            return np.ones(len(points), bool)
        return self.geometry.contains(points[:, self.space])

    def on_shape(self, points: np.ndarray) -> np.ndarray:
        """As many points, with their coordinates of space drawn from the shape if there is one."""
        if not self.boundaries or not self.geometry:
            return points
        points = points.copy()
        points[:, self.space] = self.geometry.spread(len(points))
        return points

    @property
    def is_ode(self) -> bool:
        return len(self.variables) == 1

    @property
    def inputs(self) -> tuple[str, ...]:
        """What the solution is a function of: the variables, then the uncertain parameters."""
        return (*self.variables, *self.priors)

    @cached_property
    def variable_symbols(self) -> tuple[sympy.Symbol, ...]:
        return tuple(map(variable_symbol, range(len(self.variables))))

    @cached_property
    def parameter_symbols(self) -> tuple[sympy.Symbol, ...]:
        return tuple(map(parameter_symbol, range(len(self.parameters))))

    def parameter_values(self, uncertain: Any = None) -> np.ndarray:
        """All parameters, with the uncertain ones set from the last axis of `uncertain` if it is given."""
        values = np.array(list(self.parameters.values()), dtype=float)
        if uncertain is None:
            return values
        values = np.tile(values, (*np.shape(uncertain)[:-1], 1))
        values[..., [list(self.parameters).index(name) for name in self.priors]] = uncertain
        return values

    def given(self, uncertain: Any) -> "Problem":
        """With the uncertain parameters fixed at these values."""
        if not len(uncertain):
            return self
        return replace(self, parameters={**self.parameters, **dict(zip(self.priors, map(float, uncertain)))}, priors={})

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The derivatives that occur in the equations."""
        return terms_in(equation.residual for equation in self.equations)

    @cached_property
    def orders(self) -> np.ndarray:
        """The highest derivative in the equations, as (unknowns, axes)."""
        orders = np.zeros((len(self.unknowns), len(self.variables)), dtype=int)
        for term in self.terms:
            orders[term.unknown] = np.maximum(orders[term.unknown], term.orders)
        return orders

    def conditions_on(self, axis: int) -> tuple[Relation, ...]:
        return tuple(condition for condition in self.conditions if condition.axis == axis)

    @cached_property
    def time(self) -> int | None:
        """A PDE's axis that is not part of its space: one with all its conditions at one end."""
        one_sided = [axis for axis in range(len(self.variables)) if self.origin(axis) is not None]
        named = [axis for axis, name in enumerate(self.variables) if name in TIME_NAMES]
        return None if self.is_ode else next(iter(named or one_sided), None)

    def origin(self, axis: int) -> float | None:
        """The one position on this axis at which all its conditions are given, if there is one."""
        positions = {place.position for condition in self.conditions_on(axis) for place in condition.places}
        return positions.pop() if len(positions) == 1 and axis not in self.shaped else None

    @cached_property
    def start(self) -> float | None:
        """Where an initial-value ODE starts, which may be inside the domain. None for any other problem."""
        return self.origin(0) if self.is_ode and not self.kernels else None

    def describe_term(self, term: Term) -> str:
        name = self.unknowns[term.unknown]
        if self.is_ode:
            return name + "'" * term.orders[0] + (f"({term.at.position:.15g})" if term.at else "")
        if any(term.orders):
            name += "_" + "".join(variable * order for variable, order in zip(self.variables, term.orders))
        return f"{name}({self.describe_place(term.at)})" if term.at else name

    def describe_place(self, place: Place) -> str:
        if place.is_named:
            return self.boundaries[int(place.position)]
        return f"{self.variables[place.axis]}={place.position:.15g}"
