"""Integrals, values at places and unknown numbers, as hidden unknowns with equations of their own.

Along an axis, an integral of f is read from F with F' = f. A number or a value at a place is carried as a constant.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

import sympy

from ucde.errors import InputError
from ucde.problems.definitions import END_SLACK
from ucde.problems.functionals import Functional, Integral, OverSpace, Reading, Total, reduced, replaced, with_readings
from ucde.problems.functions import Switch, dirac, exp
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Place, Term, variable_symbol, with_values
from ucde.problems.terms.constraints import with_constraints
from ucde.problems.terms.kernels import OFFSET, Kernel, check_kernel

MAX_ADDED = 100  # unknowns
MAX_PRODUCTS = 8  # into which an integrand is multiplied out, to part its two variables


def localised(problem: Problem, fixed: Mapping[sympy.Symbol, float]) -> Problem:
    """Only a PDE's anchors are left with a `Functional` in them."""
    if not problem.is_ode and problem.time is None:
        return with_constraints(problem)
    if problem.numbers and not problem.is_ode:
        raise InputError("solve_for: a PDE in time cannot have an unknown number; infer it from `data` instead")
    return _Rewriting(problem, fixed).result()


class _Rewriting:
    def __init__(self, problem: Problem, fixed: Mapping[sympy.Symbol, float]) -> None:
        self.problem, self.fixed, self.text, self.where = problem, fixed, "", ""
        self.equations, self.conditions = list[Relation](), list[Relation]()  # those that are added
        self.made: dict[tuple, Term] = {}
        self.tilts: dict[int, sympy.Expr] = {}  # by number

    def result(self) -> Problem:
        problem = self.problem
        for number in problem.numbers:
            self.tilt(number)
        equations = [self.rewritten("equation", *each, self.local) for each in enumerate(problem.equations, 1)]
        conditions = [self.rewritten("condition", *each, self.placed) for each in enumerate(problem.conditions, 1)]
        return replace(
            self.problem, equations=(*equations, *self.equations), conditions=(*conditions, *self.conditions)
        )

    def tilt(self, number: int) -> None:
        """Its unknown starts at the number and then rises, since errors are judged by a size that must not be zero."""
        problem, x = self.problem, variable_symbol(0)
        (low, high), start = problem.domain[0], problem.guess[number]
        is_part = problem.unknowns[number].startswith("im(")
        size = abs(start) + (abs(problem.guess[number - 1].subs(x, low)) if is_part else 0) or 1
        self.tilts[number] = size / (high - low) * (x - low)
        self.equations.append(Relation("solve_for", Term(number, (1,)).symbol - size / (high - low), is_added=True))
        self.problem = replace(problem, guess={**problem.guess, number: start + self.tilts[number]})

    def rewritten(self, noun: str, number: int, relation: Relation, function: Callable) -> Relation:
        if not relation.residual.has(Functional) and (noun == "condition" or not relation.places):
            return relation
        self.text, self.where = relation.text, f"{noun} {number}, `{relation.text:.70}`"
        return relation.mapped(function)

    def fail(self, cause: str) -> NoReturn:
        raise InputError(f"{self.where}: {cause}")

    def added(self, stem: str, key: tuple) -> Term:
        if len(self.made) >= MAX_ADDED:
            self.fail(f"there are too many integrals and values at places; the limit is {MAX_ADDED}")
        self.problem, self.made[key] = self.problem.with_hidden(stem, self.text)
        return self.made[key]

    def require(self, equation: sympy.Expr, term: Term, value: sympy.Expr) -> None:
        """The equation and the condition of a hidden unknown."""
        self.equations.append(Relation(self.text, equation, is_added=True))
        self.conditions.append(Relation(self.text, term.symbol - value, is_added=True))

    def place(self, axis: int, position: sympy.Expr) -> Place:
        name, (low, high) = self.problem.variables[axis], self.problem.domain[axis]
        if position.has(*self.problem.variable_symbols):
            self.fail(
                f"an unknown is read at a {name} that moves; delays are not supported, and a product needs its `*`"
            )
        if not position.is_number:
            self.fail(f"an unknown can be taken only at a fixed {name}, which is neither uncertain nor solved for")
        value = next((end for end in (low, high) if abs(end - position) <= END_SLACK * (high - low)), float(position))
        if not low <= value <= high:
            self.fail(f"{name} = {value:g} is outside the domain [{low:g}, {high:g}]; move it or change the domain")
        if axis == self.problem.time and value != self.problem.origin(axis):
            self.fail(f"a PDE is solved forwards in {name}, so it can read only the start and the present")
        return Place(axis, value)

    def local(self, expression: sympy.Expr) -> sympy.Expr:
        """In terms at the running point."""
        readings = replaced(with_readings(expression), Functional, self.integrated)
        return replaced(readings, Reading, self.held)

    def placed(self, expression: sympy.Expr) -> sympy.Expr:
        """A condition in terms at places."""
        if not self.problem.is_ode:
            if expression.atoms(Functional) - expression.atoms(Reading, Total):
                self.fail("in a PDE in time, the only integral that a condition supports is integral(u)")
            return expression

        def at_place(reading: Reading) -> sympy.Expr:
            (position,) = reading.coordinates
            return reading.term.moved(None if position == variable_symbol(0) else self.place(0, position)).symbol

        kernels = len(self.problem.kernels)
        result = replaced(replaced(expression, Functional, self.integrated), Reading, at_place)
        if len(self.problem.kernels) > kernels:
            self.fail("an integral in a condition needs fixed limits, and no other variable than its own")
        return result

    def held(self, reading: Reading) -> sympy.Expr:
        """What has the reading's value everywhere."""
        term, moved = reading.term, [(a, at) for a, at in enumerate(reading.coordinates) if at != variable_symbol(a)]
        if term.unknown in self.tilts:
            return term.symbol - self.tilts[term.unknown]
        if moved and self.problem.is_ode:
            return self.raised(term, self.place(*moved[0])).symbol - term.symbol
        for axis, position in moved:
            term = self.constant(term, self.place(axis, position))
        return term.symbol

    def raised(self, term: Term, place: Place) -> Term:
        """The term plus its value at the place. The value alone is often zero, which is no size to judge errors by."""
        if (term, place) not in self.made:
            total = self.added("value", (term, place))
            slopes = total.derivative(0).symbol - term.derivative(0).symbol
            self.require(slopes, total.moved(place), 2 * term.moved(place).symbol)
        return self.made[term, place]

    def constant(self, term: Term, place: Place) -> Term:
        """Of a PDE: the term at the place, which is the same all along that axis."""
        if (term, place) in self.made:
            return self.made[term, place]
        axis, (low, high) = place.axis, self.problem.domain[place.axis]
        if low < place.position < high:  # conditions lie on the sides only
            sifted = term.symbol * dirac(variable_symbol(axis) - place.position)
            return self.constant(self.antiderivative(sifted, Place(axis, low)), Place(axis, high))
        if self.problem.boundaries and axis != self.problem.time:
            self.fail("on a shape, a PDE in time cannot read its unknowns elsewhere in space")
        constant = self.added("value", (term, place))
        self.require(constant.derivative(axis).symbol, constant.moved(place), term.moved(place).symbol)
        return constant

    def antiderivative(self, integrand: sympy.Expr, origin: Place, rate: sympy.Expr = sympy.S.Zero) -> Term:
        """F with F' = integrand + rate F, which is 0 at the origin."""
        if (key := (integrand, origin, rate)) not in self.made:
            if self.problem.boundaries and origin.axis != self.problem.time:
                self.fail("on a shape, a PDE in time cannot have an integral over space")
            term = self.added("integral", key)
            slope = term.derivative(origin.axis).symbol
            self.require(slope - integrand - rate * term.symbol, term.moved(origin), sympy.S.Zero)
        return self.made[key]

    def integrated(self, node: sympy.Expr) -> sympy.Expr:
        """In readings alone."""
        if isinstance(node, Reading):
            return node
        if isinstance(node, Total):
            body = node.args[0]
            for axis in self.problem.space:
                body = reduced("integral", body, variable_symbol(axis), *map(sympy.Float, self.problem.domain[axis]))
            return self.integrated(body)
        if isinstance(node, OverSpace):
            self.fail("on a shape, a PDE in time cannot have an integral or an extreme over space")
        if not isinstance(node, Integral):
            self.fail("an extreme or a crossing belongs under `quantities`; the larger of two values is max(a, b)")
        body, index, *ends = node.args
        low, high = (with_values(end, self.fixed) for end in ends)
        body = replaced(body, Functional, lambda inner: self.inner(inner, index))
        axis, body = self.axis_of(body, index, low, high)
        x = variable_symbol(axis)
        is_plain = all(end == x or end.is_number for end in (low, high)) and low != high
        products = _products(body, index, x, is_running=x in (low, high)) if is_plain else None
        if products is None:
            return self.kernel(body, index, low, high)
        origin, end, sign = (low, high, 1) if low.is_number else (high, low, -1)
        total = sympy.S.Zero
        for outer, inner, rate in products:
            term = self.antiderivative(self.local(inner.xreplace({index: x})), self.place(axis, origin), rate)
            total += sign * outer * Reading.of(term).moved(axis, end)
        return total

    def inner(self, node: sympy.Expr, index: sympy.Symbol) -> sympy.Expr:
        """Within an ODE's integrand, an integral that ends at the index runs along the variable."""
        x = variable_symbol(0)
        if not self.problem.is_ode or isinstance(node, Reading) or node.has(x):
            return node
        return self.integrated(node.xreplace({index: x})).xreplace({x: index})

    def axis_of(
        self, body: sympy.Expr, index: sympy.Symbol, low: sympy.Expr, high: sympy.Expr
    ) -> tuple[int, sympy.Expr]:
        """That along which the index runs, and the body with its unknowns read at the index itself."""
        moving = {
            (axis, position)
            for reading in body.atoms(Reading)
            for axis, position in enumerate(reading.coordinates)
            if position.has(index)
        }
        if not moving:
            variables = self.problem.variable_symbols
            return next((axis for axis, x in enumerate(variables) if low.has(x) or high.has(x)), 0), body
        (axis, position), *others = moving
        if not others and position == index:
            return axis, body
        if others or not (position + index - low - high).is_zero:
            self.fail("within an integral, read each unknown at its index, as in u(s); delays are not supported")
        return axis, body.xreplace({position: index, index: position})  # it was u(t - s), from 0 to t

    def kernel(self, body: sympy.Expr, index: sympy.Symbol, low: sympy.Expr, high: sympy.Expr) -> sympy.Expr:
        """The slope of a hidden unknown, so that even an integral equation has a state."""
        if not self.problem.is_ode:
            self.fail("in a PDE, an integral needs fixed or running limits, and a kernel that is a sum of products")
        if (key := (body.xreplace({index: OFFSET}), low, high)) not in self.made:
            readings = {each: self.held(each.xreplace({index: variable_symbol(0)})) for each in body.atoms(Reading)}
            if low.has(Functional) or high.has(Functional):
                self.fail("the limits of an integral must be known, not solved for")
            if any(each.has(variable_symbol(0)) for each in readings) or body.atoms(Functional) - {*readings}:
                self.fail("an unknown or an integral that is not read at the index must be a factor of the integrand")
            local = body.xreplace(
                {each: value.xreplace({variable_symbol(0): index}) for each, value in readings.items()}
            )
            term = self.added("kernel", key)
            kernel = Kernel.of(self.text, term, local, index, low, high, self.fixed)
            check_kernel(self.problem, kernel, self.fail)
            start = self.problem.origin(0)
            origin = Place(0, self.problem.domain[0][0] if start is None else start)
            self.require(term.derivative(0).symbol, term.moved(origin), sympy.S.Zero)
            self.problem = replace(self.problem, kernels=(*self.problem.kernels, kernel))
        return Reading.of(self.made[key].derivative(0))


def _products(
    body: sympy.Expr, index: sympy.Symbol, x: sympy.Symbol, is_running: bool
) -> list[tuple[sympy.Expr, sympy.Expr, sympy.Expr]] | None:
    """As a sum of outer(x) inner(index). Within a running integral, inner may also decay as exp(rate (x - index))."""
    for form in (body, sympy.expand_mul(body) if sympy.count_ops(body) < 10 * MAX_PRODUCTS else body):
        groups: dict[tuple[sympy.Expr, sympy.Expr], sympy.Expr] = {}
        for product in sympy.Add.make_args(form) if form.has(x) else [form]:
            outer, inner = product.as_independent(index, as_Add=False)
            rate = _rate(inner, x) if x in inner.free_symbols else sympy.S.Zero
            if rate is None or rate.has(index) or (rate != 0 and not is_running):
                break
            groups[outer, rate] = groups.get((outer, rate), sympy.S.Zero) + inner
        else:
            if len(groups) <= MAX_PRODUCTS:
                return [(outer, inner, rate) for (outer, rate), inner in groups.items()]
    return None


def _rate(product: sympy.Expr, x: sympy.Symbol) -> sympy.Expr | None:
    """Its logarithmic derivative, if x occurs in exponentials alone."""
    factors = [factor.as_base_exp() for factor in sympy.Mul.make_args(product) if x in factor.free_symbols]
    if not all(
        isinstance(base, exp) and power.is_number and not base.has(Functional, Switch) for base, power in factors
    ):
        return None
    return sympy.Add(*(power * base.args[0].diff(x) for base, power in factors))
