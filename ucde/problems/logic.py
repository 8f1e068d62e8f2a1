"""The part of the parser that reads comparisons, polygons, and their logic."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy

from ucde.problems.choices import Predicate
from ucde.problems.scope import Scope
from ucde.problems.symbols import count_levels
from ucde.problems.tokens import COMPARISONS, Tokens

MAX_DEPTH = 30
MAX_LEVELS = 90  # of an expression's tree, which SymPy walks by recursion


class Logic(Tokens, ABC):
    def __init__(self, text: Any, scope: Scope, where: str) -> None:
        super().__init__(text, where)
        self.scope, self.depth = scope, 0

    @abstractmethod
    def sum(self) -> sympy.Expr: ...

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested too deeply; the limit is {MAX_DEPTH} levels")
        yield
        self.depth -= 1

    def predicate(self) -> Predicate:
        result = self.conjunction()
        while self.take("or"):
            result = self.bounded(result | self.conjunction())
        return result

    def conjunction(self) -> Predicate:
        result = self.comparison()
        while self.take("and"):
            result = self.bounded(result & self.comparison())
        return result

    def bounded(self, predicate: Predicate) -> Predicate:
        """Each further comparison nests the margin once more."""
        if count_levels(predicate.margin) > MAX_LEVELS:
            self.fail("it makes too many comparisons at once; split it up")
        return predicate

    def comparison(self) -> Predicate:
        """Also a chain, such as 0 < x < 1."""
        with self.nested():
            if "not" not in self.scope.names and self.take("not"):
                return ~self.comparison()
            if self.scope.polygon and (self.peek(), self.peek(1)) == ("polygon", "("):
                return Predicate.comparing(self.scope.polygon(self.corners()), ">", sympy.S.Half)
            if self.peek() == "(" and self.peek(self.separators()[-1] + 1) in ("and", "or", ",", ")", ""):
                self.take("(")
                inner = self.predicate()
                self.close()
                return inner
        left, result = self.finite(self.sum()), None
        while sign := self.take(*COMPARISONS):
            right = self.finite(self.sum())
            link = Predicate.comparing(left, sign, right)
            left, result = right, link if result is None else self.bounded(result & link)
        return result or self.fail("expected a comparison with <, <=, > or >=, as in x < 1")

    def corners(self) -> list[list[sympy.Expr]]:
        corners: list[list[sympy.Expr]] = []
        self.take("polygon")
        while self.take("," if corners else "("):
            corners.append(self.arguments() if self.peek() == "(" else [self.sum()])
        self.close()
        return corners

    def arguments(self, opening: str = "(") -> list[sympy.Expr]:
        arguments: list[sympy.Expr] = []
        while self.take("," if arguments else opening):
            arguments.append(self.finite(self.sum()))
        self.close()
        return arguments
