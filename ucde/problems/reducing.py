"""The part of the parser that reads integrals, extremes, crossings and sums."""

from abc import abstractmethod
from dataclasses import replace

import sympy

from ucde.problems.divergence import expanded
from ucde.problems.functionals import Reading, SpaceIntegral, SpaceMaximum, free_axes, reduced, with_readings
from ucde.problems.logic import Logic
from ucde.problems.symbols import Place, variable_symbol

KNOWN_REDUCTIONS = {"integral": sympy.Integral, "sum": sympy.Sum}


class Reducing(Logic):
    @abstractmethod
    def boundary(self) -> Place: ...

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
