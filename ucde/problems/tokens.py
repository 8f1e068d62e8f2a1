"""An expression's text as a stream of tokens, and the refusals that quote it."""

import math
import re
from typing import Any, NoReturn

import sympy

from ucde.errors import InputError
from ucde.problems.files import NUMBER
from ucde.problems.symbols import count_parts

MAX_CHARACTERS = 20_000
MAX_PARTS = 50_000  # once written out: mod and cot repeat their argument, and a name may stand for a formula
TOO_LARGE = f"it is too large once written out; the limit is {MAX_PARTS:,} parts"
NAME = r"[^\W\d_]\w*"
TOKEN = re.compile(rf"{NUMBER}|{NAME}|\*\*|[=<>]=|_\w+|\S")
COMPARISONS = ("<", "<=", ">", ">=")
# What word processors and papers put in place of plain signs.
TYPOGRAPHY = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "′": "'", "’": "'", "‘": "'", "´": "'", "″": "''"}
    | {"”": "''", '"': "''", "‴": "'''", "[": "(", "]": ")", "≤": "<=", "≥": ">="}
    | dict(zip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789"))
)


def is_constant(expression: sympy.Expr) -> bool:
    return expression.is_number and not expression.has(sympy.Integral, sympy.Sum)


class Tokens:
    def __init__(self, text: Any, where: str) -> None:
        if isinstance(text, bool) or not isinstance(text, str | int | float):
            raise InputError(f"{where}: expected a number or an expression, received {text!r:.60}")
        self.text, self.where = " ".join(str(text).split()), where
        if len(self.text) > MAX_CHARACTERS:
            self.fail(f"it is too large; the limit is {MAX_CHARACTERS:,} characters")
        self.tokens = TOKEN.findall(re.sub("[⁻⁰¹²³⁴-⁹]+", r"^(\g<0>)", self.text).translate(TYPOGRAPHY))[::-1]
        if surplus := self.tokens.count("(") - self.tokens.count(")"):
            remedy = "close it" if surplus > 0 else "remove it"
            if "," not in self.text and surplus > 0:
                remedy += " (inside [...] or {...} a comma splits the text: give each entry a line of its own)"
            self.fail(f"unbalanced bracket `{'(' if surplus > 0 else ')'}`; {remedy}")

    def fail(self, cause: str) -> NoReturn:
        shown = self.text if len(self.text) <= 70 else self.text[:67] + "..."
        raise InputError(f"{self.where}, `{shown}`: {cause}")

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[-1 - ahead] if len(self.tokens) > ahead else ""

    def take(self, *choices: str) -> str:
        return self.tokens.pop() if self.peek() in choices else ""

    def close(self) -> None:
        if not self.take(")"):
            self.unexpected()

    def separators(self) -> list[int]:
        """How far ahead the commas of the next bracket stand, and then its end."""
        level, found = 0, []
        for ahead, token in enumerate(reversed(self.tokens)):
            if level == 1 and token in (",", ")"):
                found.append(ahead)
            level += {"(": 1, ")": -1}.get(token, 0)
            if level <= 0:
                break
        return found or [len(self.tokens)]

    def unexpected(self) -> NoReturn:
        token = self.peek()
        if not token:
            self.fail("it ends too early; a value is missing")
        if token in ("=", "=="):
            self.fail("one `=` too many; give each relation a line of its own")
        if token == "," and "=" in self.tokens:
            self.fail("it holds two relations; give each a `- ` line of its own")
        if token in COMPARISONS:
            self.fail(f"unexpected `{token}`; a comparison belongs in a choice, as in where(x {token} 1, a, b)")
        hint = "write products with `*`" if re.match(r"[\w(]", token) else "use numbers, names, brackets and + - * / ^"
        self.fail(f"unexpected `{token}`; {'write decimals with a point' if token == ',' else hint}")

    def finish(self, expression: sympy.Expr) -> sympy.Expr:
        if self.tokens:
            self.unexpected()
        return self.finite(expression)

    def finite(self, expression: sympy.Expr) -> sympy.Expr:
        """Checked as the expression grows, since SymPy would try to work out 9^9^9^9 exactly."""
        if count_parts(expression) > MAX_PARTS:
            self.fail(TOO_LARGE)
        if expression.has(sympy.zoo, sympy.nan, sympy.I):
            self.fail("a part of it is not a finite real number; look for a division by zero or a negative root")
        constant = is_constant(expression)
        for number in [expression] if constant else expression.atoms(sympy.Number):
            value = complex(number)
            if value.imag or not math.isfinite(value.real):
                self.fail("a number in it is too large, or not real and finite; use smaller units")
            if not constant and not number.is_zero and abs(value) < 1e-300:
                self.fail("a factor in it is too small to be held; give its numbers names under `parameters`")
        unwieldy = [n for n in expression.atoms(sympy.Rational) if max(abs(n.p), n.q) > 2**53]
        return expression.xreplace({number: sympy.Float(float(number)) for number in unwieldy})
