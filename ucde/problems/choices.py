"""Comparisons, their logic, and the choice between two expressions."""

from dataclasses import dataclass

import sympy

from ucde.problems.functions import gate, maximum, positive


@dataclass(frozen=True)
class Predicate:
    indicator: sympy.Expr  # 1 where it holds, and 0 elsewhere
    margin: sympy.Expr  # as continuous as the sides are: positive where it holds, and negative where it fails

    @classmethod
    def comparing(cls, left: sympy.Expr, sign: str, right: sympy.Expr) -> "Predicate":
        margin = left - right if sign.startswith(">") else right - left
        return cls(1 - positive(-margin) if sign.endswith("=") else positive(margin), margin)

    def __invert__(self) -> "Predicate":
        return Predicate(1 - self.indicator, -self.margin)

    def __and__(self, other: "Predicate") -> "Predicate":
        return Predicate(self.indicator * other.indicator, -maximum(-self.margin, -other.margin))

    def __or__(self, other: "Predicate") -> "Predicate":
        return ~(~self & ~other)

    def choose(self, chosen: sympy.Expr, otherwise: sympy.Expr) -> sympy.Expr:
        return gate(self.indicator, chosen) + gate(1 - self.indicator, otherwise)
