"""Text to SymPy expressions, by recursive descent. Nothing is executed."""

import re
from dataclasses import replace
from typing import Any

import sympy

from ucde.errors import suggestion
from ucde.problems.divergence import Divergence, expanded, has_tabulated_coefficient, jump_triggers
from ucde.problems.files import NUMBER
from ucde.problems.functionals import (
    Functional,
    OverSpace,
    Reading,
    Reduction,
    SpaceIntegral,
    SpaceMaximum,
    Total,
    free_axes,
    reduced,
    taken_at,
    with_readings,
)
from ucde.problems.functions import FUNCTIONS, gated
from ucde.problems.interpolation import Table
from ucde.problems.logic import MAX_DEPTH, MAX_LEVELS, Logic
from ucde.problems.scope import REDUCTIONS, Flux, Parsed, Scope
from ucde.problems.symbols import (
    NAMED,
    Place,
    Term,
    count_levels,
    count_parts,
    normal_of_side,
    normal_symbol,
    terms_in,
    total_derivative,
    variable_symbol,
    with_values,
)
from ucde.problems.tokens import MAX_PARTS, NAME, TOO_LARGE, is_constant

MAX_ORDER = 8
MAX_OPERATIONS = 500  # of a bracket that is differentiated
CONSTANTS = {"pi": sympy.pi, "π": sympy.pi}
KNOWN_REDUCTIONS = {"integral": sympy.Integral, "sum": sympy.Sum}


def parse(text: Any, scope: Scope, where: str) -> sympy.Expr:
    return expanded(parse_definition(text, scope, where).expression)


def parse_predicate(text: Any, scope: Scope, where: str) -> sympy.Expr:
    """What is 1 where it holds."""
    parser = _Parser(text, scope, where)
    return expanded(parser.finish(parser.predicate().indicator))


def parse_definition(text: Any, scope: Scope, where: str) -> Parsed:
    parser = _Parser(text, scope, where)
    return Parsed(parser.finish(parser.sum()), tuple(parser.fluxes))


def parse_relation(text: Any, scope: Scope, where: str) -> Parsed:
    """The left side of `a = b` minus its right."""
    parser = _Parser(text, scope, where)
    left = parser.sum()
    if not parser.peek():
        parser.fail("there is no `=`; write it as `left = right`")
    if not parser.take("=", "=="):
        parser.unexpected()
    residual = left - parser.sum()
    part = expanded(parser.predicate().indicator) if parser.take("where") else None
    return Parsed(parser.finish(residual), tuple(parser.fluxes), part)


def _worked_out(argument: sympy.Expr) -> sympy.Expr:
    """A function of a function of numbers takes a float, or each level would work out all those below it again."""
    return argument.evalf() if is_constant(argument) and argument.has(sympy.Function) else argument


class _Parser(Logic):
    def __init__(self, text: Any, scope: Scope, where: str) -> None:
        super().__init__(text, scope, where)
        self.defined_parts = 0  # that definitions have brought in
        self.fluxes: dict[Flux, None] = {}

    def sum(self) -> sympy.Expr:
        parts = [self.product()]
        while sign := self.take("+", "-"):
            parts.append(self.product() if sign == "+" else -self.product())
        return sympy.Add(*parts)

    def product(self) -> sympy.Expr:
        parts = [self.signed()]
        while sign := self.take("*", "/"):
            parts.append(self.signed() if sign == "*" else 1 / self.signed())
        return gated(sympy.Mul(*parts), len(self.scope.variables)) if len(parts) > 1 else parts[0]

    def signed(self) -> sympy.Expr:
        with self.nested():
            if sign := self.take("+", "-"):
                return self.signed() if sign == "+" else -self.signed()
            value = self.atom()
            if not self.take("^", "**"):
                return value
            exponent = self.finite(self.signed())
            if exponent.is_number and (abs(exponent) > 64 or not exponent.is_Rational):
                exponent = sympy.Float(float(exponent))
            return self.finite(self.finite(value) ** exponent)

    def atom(self) -> sympy.Expr:
        token = self.peek()
        if self.take("("):
            inner = self.sum()
            self.close()
            return self.differentiated(inner)
        if re.fullmatch(NUMBER, token):
            value = float(self.tokens.pop())
            return (
                sympy.Integer(int(value)) if value.is_integer() and value < 2**53 else self.finite(sympy.Float(value))
            )
        if not re.fullmatch(NAME, token):
            self.unexpected()
        return self.named(self.tokens.pop())

    def named(self, name: str) -> sympy.Expr:
        scope, is_called = self.scope, self.peek() == "("
        if name in scope.unknowns:
            term = Term(scope.unknowns.index(name), (0,) * len(scope.variables))
            return self.placed(self.differentiated(term.symbol))
        if name in scope.parameters and not (is_called and name in (*FUNCTIONS, "where", *REDUCTIONS)):
            return scope.parameters[name]
        if name in scope.variables:
            return variable_symbol(scope.variables.index(name))
        if name in scope.definitions:
            return self.placed(self.differentiated(self.defined(name)))
        if name in scope.tables:
            return self.differentiated(self.looked_up(scope.tables[name]))
        if is_called and name.lower() in FUNCTIONS:
            return self.call(name.lower())
        if is_called and name == "where":
            return self.choice()
        if is_called and (scope.functionals and name in REDUCTIONS or scope.reductions and name in KNOWN_REDUCTIONS):
            return self.reduction(name)
        if is_called and scope.anchors and name == "integral" and len(self.separators()) == 1:
            return Total(expanded(self.arguments()[0]))
        if name in CONSTANTS:
            return CONSTANTS[name]
        for split in (match.start() for match in re.finditer("_", name)):
            if name[:split] in (*scope.unknowns, *scope.definitions) and (
                scope.axes(name[split + 1 :]) or name[split:] == "_n"
            ):
                self.tokens.append(name[split:])
                return self.named(name[:split])
        if name.startswith("n_") and name[2:] in scope.variables and len(scope.variables) > 1:
            return self.placed(normal_symbol(scope.variables.index(name[2:])))
        return self.fail(f"unknown name {name!r}; {scope.remedy(name, is_called)}")

    def defined(self, name: str) -> sympy.Expr:
        definition = self.scope.definitions[name]
        self.defined_parts += count_parts(definition.expression)
        if self.defined_parts > MAX_PARTS:
            self.fail(TOO_LARGE)
        if count_levels(definition.expression) + 3 * self.depth > MAX_LEVELS:
            self.fail("it is nested too deeply once written out; use fewer levels of definitions")
        if not self.scope.functionals and definition.expression.has(Functional):
            self.fail(f"{name} is an integral, an extreme or a value elsewhere, which only `quantities` may use")
        if not self.scope.unknowns and terms_in([definition.expression]):
            self.fail(f"{name} depends on the unknowns, which cannot be used here")
        self.fluxes |= dict.fromkeys(definition.fluxes)
        return definition.expression

    def differentiated(self, expression: sympy.Expr) -> sympy.Expr:
        axes, variables = [], range(len(self.scope.variables))
        if "n" not in self.scope.variables and self.take("_n"):
            slopes = (total_derivative(expanded(expression), axis) for axis in variables)
            return sympy.Add(*(normal_symbol(axis) * slope for axis, slope in enumerate(slopes)))
        while self.take("'"):
            if len(self.scope.variables) != 1:
                self.fail("a prime needs exactly one variable; name the variable, as in u_t or u_xx")
            axes.append(0)
        if self.peek().startswith("_") and self.scope.axes(self.peek()[1:]):
            axes += self.scope.axes(self.tokens.pop()[1:])
        if len(axes) + max((sum(term.orders) for term in terms_in([expanded(expression)])), default=0) > MAX_ORDER:
            self.fail(f"the order of a derivative is too large; the limit is {MAX_ORDER}")
        for axis in axes:
            if not expression.is_Symbol:
                self.require_differentiable(expression, axis)
                self.fluxes[Flux(axis, expression)] = None
            is_kept = expression.has(Divergence) or (jump_triggers(expression) and terms_in([expression]))
            is_kept = is_kept or has_tabulated_coefficient(expression)
            expression = Divergence(expression, axis) if is_kept else total_derivative(expression, axis)
        return expression

    def require_differentiable(self, bracket: sympy.Expr, axis: int) -> None:
        if bracket.has(Reduction, OverSpace, Total):
            self.fail("the derivative of an integral or an extreme is not supported; differentiate inside it")
        if sympy.count_ops(bracket) > MAX_OPERATIONS:
            self.fail("the derivative of its bracket is too large; give the bracket an unknown of its own")
        steps = [trigger for trigger in jump_triggers(bracket) if total_derivative(expanded(trigger), axis) != 0]
        if steps and not terms_in([bracket]):
            self.fail("a step has no derivative; differentiate its two sides, as in where(x < 1, a, b)")
        if terms_in(steps):
            self.fail("a step has no derivative, and one that moves with an unknown is not supported; smooth it")

    def placed(self, expression: sympy.Expr) -> sympy.Expr:
        """Read the `(0)`, `(x=1)` or `(t, 1)` after an unknown or a definition."""
        if self.peek() != "(":
            return expression
        expression = expanded(expression)
        if self.peek(2) == ")" and (self.peek(1) in self.scope.boundaries or self.is_stray(self.peek(1))):
            self.take("(")
            place = self.boundary()
            return expression.xreplace({t.symbol: t.moved(t.at or place).symbol for t in terms_in([expression])})
        positions = self.positions(free_axes(expression, len(self.scope.variables)))
        variables, is_local = self.scope.variables, not self.scope.functionals and terms_in([expression])
        for axis, position in positions.items():
            if is_local and not position.is_number:
                self.fail(
                    f"an unknown can be taken only at a fixed {variables[axis]}, as in u({variables[axis]}=0); "
                    f"its arguments go in the order {', '.join(variables)}, delays are not supported, "
                    "and a product needs its `*`"
                )
        sides = [Place(axis, float(at)) for axis, at in positions.items() if at.is_number and axis != self.scope.time]
        if len(sides) == 1 and self.scope.domain and sides[0].position in self.scope.domain[sides[0].axis]:
            expression = expression.xreplace(normal_of_side(sides[0], self.scope.domain))
        result = self.finite(taken_at(expression, positions)) if positions else expression
        if is_local and result.has(Reading) and not self.scope.anchors:
            self.fail(f"a condition holds along a whole side: fix one variable, as in u({variables[0]}=0)")
        return result

    def is_stray(self, name: str) -> bool:
        """In a PDE, a name alone in brackets can only be meant for a boundary."""
        return (
            len(self.scope.variables) > 1
            and bool(re.fullmatch(NAME, name))
            and name not in (*self.scope.names, *CONSTANTS)
        )

    def boundary(self) -> Place:
        """Read a name and the bracket after it."""
        name, names = self.tokens.pop(), self.scope.boundaries
        if name not in names:
            self.fail(
                f"no boundary is named {name!r}; {suggestion(name, names) if names else 'name one under `shape`'}"
            )
        self.close()
        return Place(NAMED, float(names.index(name)))

    def positions(self, free: list[int]) -> dict[int, sympy.Expr]:
        """By axis. Without names they go to all the variables in order, or to those that are `free`."""
        variables, positions, count = self.scope.variables, {}, len(self.separators())
        unnamed = free if count == len(free) else range(len(variables))
        for number in range(count):
            if not self.take("," if number else "("):
                self.unexpected()
            if self.peek(1) == "=":
                if self.peek() not in variables:
                    self.fail(f"{self.peek()!r} is not a variable; the variables are {', '.join(variables)}")
                axis = variables.index(self.tokens.pop())
                self.tokens.pop()
            elif number >= len(unnamed) or count == 1 < len(unnamed):
                self.fail(f"name the side, as in u({variables[0]}=0)")
            else:
                axis = unnamed[number]
            if axis in positions:
                self.fail(f"{variables[axis]} is given twice; keep one")
            positions[axis] = self.finite(with_values(with_readings(self.sum()), self.scope.fixed))
        self.close()
        return {axis: position for axis, position in positions.items() if position != variable_symbol(axis)}

    def call(self, name: str) -> sympy.Expr:
        function, arity = FUNCTIONS[name]
        arguments = list(map(_worked_out, self.arguments()))
        if len(arguments) != (arity or min(max(len(arguments), 2), MAX_DEPTH)):
            self.fail(f"{name} takes {arity or f'2 to {MAX_DEPTH}'} argument{'s' * (arity != 1)}, not {len(arguments)}")
        try:
            return self.finite(function(*arguments))
        except OverflowError:
            self.fail(f"the argument of {name} is too large; use smaller units")

    def looked_up(self, table: Table) -> sympy.Expr:
        """Without brackets, a table is read at the variables or unknowns that its columns are named after."""
        if self.peek() != "(" and {*table.arguments} <= {*self.scope.variables, *self.scope.unknowns}:
            self.tokens += reversed(["(", *" , ".join(table.arguments).split(), ")"])
        arguments = self.arguments() if self.peek() == "(" else []
        if len(arguments) != len(table.arguments):
            self.fail(f"give the table its arguments, as in {table.name}({', '.join(table.arguments)})")
        for axis, argument in enumerate(arguments):
            if is_constant(argument) and table.excess(axis, float(argument)) > 0:
                self.fail(table.out_of_range(axis, float(argument)))
        return table.function(*arguments)

    def choice(self) -> sympy.Expr:
        self.take("(")
        predicate = self.predicate()
        branches = self.arguments(",")
        if len(branches) != 2:
            self.fail("write where(comparison, value if it holds, value otherwise)")
        return self.finite(predicate.choose(*branches))

    def reduction(self, name: str) -> sympy.Expr:
        """The index is named after the body that uses it, so look ahead for it."""
        outer, separators = self.scope, self.separators()
        index_name, index = self.peek(separators[0] + 1), sympy.Dummy("index")
        usage = f"write {name}(expression, index, low, high)" + f", or {name}(expression)" * outer.functionals
        if len(separators) == 2 and name in ("integral", "maximum", "minimum") and outer.functionals:
            self.take("(")
            body = expanded(self.finite(self.sum()))
            return self.over_space(name, body, self.boundary() if self.take(",") else self.unexpected())
        if len(separators) != 4 and not (len(separators) == 1 and outer.functionals):
            self.fail(usage)
        if len(separators) == 4 and outer.functionals and index_name in outer.variables:
            index = variable_symbol(outer.variables.index(index_name))
        elif len(separators) == 4:
            self.scope = replace(outer, parameters={**outer.parameters, index_name: index})
        self.take("(")
        body = expanded(self.finite(self.predicate().margin if name == "first" else self.sum()))
        limits = self.arguments(",")
        self.scope = outer
        if not limits:
            return self.over_domain(name, body)
        if limits[0] != index or any(end.has(index) for end in limits[1:] if index.is_Dummy):
            self.fail(usage)
        return reduced(name, body, *limits) if outer.functionals else KNOWN_REDUCTIONS[name](body, tuple(limits))

    def over_domain(self, name: str, body: sympy.Expr) -> sympy.Expr:
        variables = self.scope.variables
        axes = free = free_axes(body, len(variables))
        if name == "integral":
            axes = self.scope.space
        if name == "integral" and not {*axes} <= {*free} and with_readings(body).has(Reading):
            self.fail("the integrand does not vary over the whole space; write integral(f, variable, low, high)")
        if name in ("argmax", "argmin", "first") and len(free) != 1:
            self.fail(f"{name} needs one free variable, not {len(free)}; write {name}(..., variable, low, high)")
        if self.scope.boundaries and {*self.scope.space} <= {*axes}:
            if self.scope.time in axes:
                self.fail(f"on a shape, {name} over both space and time is not supported; fix the time in it")
            return self.over_space(name, body, None)
        for axis in reversed(axes):
            body = reduced(name, body, variable_symbol(axis), *map(sympy.Float, self.scope.domain[axis]))
        return body

    def over_space(self, name: str, body: sympy.Expr, boundary: Place | None) -> sympy.Expr:
        sign = -1 if name == "minimum" else 1
        return sign * (SpaceIntegral if name == "integral" else SpaceMaximum).of(
            sign * body, boundary, self.scope.space
        )
