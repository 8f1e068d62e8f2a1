"""Text to SymPy expressions, by recursive descent. Nothing is executed."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NoReturn

import sympy

from ucde.errors import InputError
from ucde.problems.files import NUMBER
from ucde.problems.functions import FUNCTIONS, Switch, floor, gated, heaviside
from ucde.problems.symbols import Place, Term, count_parts, terms_in, total_derivative, variable_symbol, with_values

MAX_CHARACTERS = 20_000
MAX_DEPTH = 30
MAX_PARTS = 50_000  # once written out: mod and cot repeat their argument, and a parameter may stand for a formula
MAX_ORDER = 8
MAX_OPERATIONS = 500  # of a bracket that is differentiated
NAME = r"[^\W\d_]\w*"
TOKEN = re.compile(rf"{NUMBER}|{NAME}|\*\*|==|_\w+|\S")
# What word processors and papers put in place of plain signs.
TYPOGRAPHY = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "′": "'", "’": "'", "‘": "'", "´": "'", "″": "''"}
    | {"”": "''", '"': "''", "‴": "'''", "[": "(", "]": ")"}
    | dict(zip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789"))
)
CONSTANTS = {"pi": sympy.pi, "π": sympy.pi}
REDUCTIONS = {"integral": sympy.Integral, "sum": sympy.Sum}


@dataclass(frozen=True)
class Scope:
    """The names that an expression may use."""

    variables: Sequence[str] = ()
    unknowns: Sequence[str] = ()
    parameters: Mapping[str, sympy.Expr] = field(default_factory=dict)
    fixed: Mapping[sympy.Symbol, float] = field(default_factory=dict)  # values for working out a place, as in u(L)
    reductions: bool = False  # integral(f, z, a, b) and sum(f, n, a, b)


def parse(text: Any, scope: Scope, where: str) -> sympy.Expr:
    parser = _Parser(text, scope, where)
    return parser.finish(parser.sum())


def parse_relation(text: Any, scope: Scope, where: str) -> sympy.Expr:
    """The left side of `a = b` minus its right."""
    parser = _Parser(text, scope, where)
    left = parser.sum()
    if not parser.peek():
        parser.fail("there is no `=`; write it as `left = right`")
    if not parser.take("=", "=="):
        parser.unexpected()
    return parser.finish(left - parser.sum())


def _is_constant(expression: sympy.Expr) -> bool:
    return expression.is_number and not expression.has(*REDUCTIONS.values())


def _worked_out(argument: sympy.Expr) -> sympy.Expr:
    """A function of a function of numbers takes a float, or each level would work out all those below it again."""
    return argument.evalf() if _is_constant(argument) and argument.has(sympy.Function) else argument


class _Parser:
    def __init__(self, text: Any, scope: Scope, where: str) -> None:
        if isinstance(text, bool) or not isinstance(text, str | int | float):
            raise InputError(f"{where}: expected a number or an expression, received {text!r:.60}")
        self.text, self.scope, self.where = " ".join(str(text).split()), scope, where
        if len(self.text) > MAX_CHARACTERS:
            self.fail(f"it is too large; the limit is {MAX_CHARACTERS:,} characters")
        self.tokens = TOKEN.findall(re.sub("[⁻⁰¹²³⁴-⁹]+", r"^(\g<0>)", self.text).translate(TYPOGRAPHY))[::-1]
        self.depth = 0
        if surplus := self.tokens.count("(") - self.tokens.count(")"):
            remedy = "close it" if surplus > 0 else "remove it"
            if "," not in self.text and surplus > 0:
                remedy += " (inside a [...] list a comma splits the text: use one `- ` line for each)"
            self.fail(f"unbalanced bracket `{'(' if surplus > 0 else ')'}`; {remedy}")

    def fail(self, cause: str) -> NoReturn:
        shown = self.text if len(self.text) <= 70 else self.text[:67] + "..."
        raise InputError(f"{self.where}, `{shown}`: {cause}")

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[-1 - ahead] if len(self.tokens) > ahead else ""

    def take(self, *choices: str) -> str:
        return self.tokens.pop() if self.peek() in choices else ""

    def unexpected(self) -> NoReturn:
        token = self.peek()
        if not token:
            self.fail("it ends too early; a value is missing")
        if token in ("=", "=="):
            self.fail("one `=` too many; give each relation a line of its own")
        if token == "," and "=" in self.tokens:
            self.fail("it holds two relations; give each a `- ` line of its own")
        hint = "write products with `*`" if re.match(r"[\w(]", token) else "use numbers, names, brackets and + - * / ^"
        self.fail(f"unexpected `{token}`; {'write decimals with a point' if token == ',' else hint}")

    def finish(self, expression: sympy.Expr) -> sympy.Expr:
        if self.tokens:
            self.unexpected()
        return self.finite(expression)

    def finite(self, expression: sympy.Expr) -> sympy.Expr:
        """Checked as the expression grows, since SymPy would try to work out 9^9^9^9 exactly."""
        if count_parts(expression) > MAX_PARTS:
            self.fail(f"it is too large once written out; the limit is {MAX_PARTS:,} parts")
        if expression.has(sympy.zoo, sympy.nan, sympy.I):
            self.fail("a part of it is not a finite real number; look for a division by zero or a negative root")
        constant = _is_constant(expression)
        for number in [expression] if constant else expression.atoms(sympy.Number):
            value = complex(number)
            if value.imag or not math.isfinite(value.real):
                self.fail("a number in it is too large, or not real and finite; use smaller units")
            if not constant and not number.is_zero and abs(value) < 1e-300:
                self.fail("a factor in it is too small to be held; give its numbers names under `parameters`")
        unwieldy = [n for n in expression.atoms(sympy.Rational) if max(abs(n.p), n.q) > 2**53]
        return expression.xreplace({number: sympy.Float(float(number)) for number in unwieldy})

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
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested too deeply; the limit is {MAX_DEPTH} levels")
        if sign := self.take("+", "-"):
            value = self.signed() if sign == "+" else -self.signed()
        else:
            value = self.atom()
            if self.take("^", "**"):
                exponent = self.finite(self.signed())
                if exponent.is_number and (abs(exponent) > 64 or not exponent.is_Rational):
                    exponent = sympy.Float(float(exponent))
                value = self.finite(self.finite(value) ** exponent)
        self.depth -= 1
        return value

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

    def close(self) -> None:
        if not self.take(")"):
            self.unexpected()

    def named(self, name: str) -> sympy.Expr:
        scope = self.scope
        if name in scope.unknowns:
            return self.placed(
                self.differentiated(Term(scope.unknowns.index(name), (0,) * len(scope.variables)).symbol)
            )
        called = self.peek() == "("
        if name in scope.parameters and not (called and name in FUNCTIONS):
            return scope.parameters[name]
        if name in scope.variables:
            return variable_symbol(scope.variables.index(name))
        if called and name.lower() in FUNCTIONS:
            return self.call(name.lower())
        if called and scope.reductions and name in REDUCTIONS:
            return self.reduction(name)
        if name in CONSTANTS:
            return CONSTANTS[name]
        for split in (match.start() for match in re.finditer("_", name)):
            if name[:split] in scope.unknowns and self.axes(name[split + 1 :]):
                self.tokens.append(name[split:])
                return self.named(name[:split])
        return self.fail(f"unknown name {name!r}; {self.remedy(name)}")

    def remedy(self, name: str) -> str:
        scope = self.scope
        if name in FUNCTIONS:
            return f"call it with brackets, as in {name}(x)"
        names = "|".join(map(re.escape, (*scope.unknowns, *scope.variables)))
        if re.fullmatch(rf"d\d?({names}|iff)?\d?|({names})_|({names})({names})+", name) and scope.unknowns:
            return "write derivatives as u', u'' or u_t, u_xx, and products with `*`"
        if name in ("np", "numpy", "math", "torch"):
            return "write a function's bare name, as in sin(x)"
        if name.lower() in ("inf", "infinity", "oo"):
            return "every range must be finite; choose a value far enough away"
        if name == "e":
            return "write exp(x) for e^x, or declare it under `parameters`"
        if close := get_close_matches(name, [*scope.unknowns, *scope.variables, *scope.parameters, *FUNCTIONS], 1, 0.7):
            return f"did you mean {close[0]!r}? Otherwise declare it under `parameters`"
        return f"the functions are {' '.join(FUNCTIONS)}" if self.peek() == "(" else "declare it under `parameters`"

    def axes(self, subscript: str) -> list[int]:
        """The axes that a subscript such as `xxt` names, or none."""
        variables = self.scope.variables
        names = re.findall("|".join(map(re.escape, sorted(variables, key=len, reverse=True))), subscript)
        return [variables.index(name) for name in names if name] if "".join(names) == subscript.replace("_", "") else []

    def differentiated(self, expression: sympy.Expr) -> sympy.Expr:
        axes = []
        while self.take("'"):
            if len(self.scope.variables) != 1:
                self.fail("a prime needs exactly one variable; name the variable, as in u_t or u_xx")
            axes.append(0)
        if self.peek().startswith("_") and self.axes(self.peek()[1:]):
            axes += self.axes(self.tokens.pop()[1:])
        if len(axes) + max((sum(term.orders) for term in terms_in([expression])), default=0) > MAX_ORDER:
            self.fail(f"the order of a derivative is too large; the limit is {MAX_ORDER}")
        for axis in axes:
            steps = [step for step in expression.atoms(Switch) if isinstance(step, heaviside | floor)]
            if any(total_derivative(step.trigger, axis) != 0 for step in steps):
                self.fail("a step has no derivative; give the bracket an unknown of its own, as in q = k*u'")
            if not expression.is_Symbol and sympy.count_ops(expression) > MAX_OPERATIONS:
                self.fail("the derivative of its bracket is too large; give the bracket an unknown of its own")
            expression = total_derivative(expression, axis)
        return expression

    def placed(self, symbol: sympy.Expr) -> sympy.Expr:
        """Read the `(0)`, `(x=1)` or `(t, 1)` after an unknown."""
        if not self.take("("):
            return symbol
        variables, places, count = self.scope.variables, [], 0
        while not count or self.take(","):
            if self.peek(1) == "=":
                if self.peek() not in variables:
                    self.fail(f"{self.peek()!r} is not a variable; the variables are {', '.join(variables)}")
                axis = variables.index(self.tokens.pop())
                self.tokens.pop()
            elif count >= len(variables) or (len(variables) > 1 and not count and self.peek(1) == ")"):
                self.fail(f"name the side, as in u({variables[0]}=0)")
            else:
                axis = count
            count += 1
            position = with_values(self.sum(), self.scope.fixed)
            if position == variable_symbol(axis):
                continue
            if not position.is_number:
                self.fail(
                    f"an unknown can be taken only at a fixed {variables[axis]}, as in u({variables[axis]}=0); "
                    f"its arguments go in the order {', '.join(variables)}, delays are not supported, "
                    "and a product needs its `*`"
                )
            places.append(Place(axis, float(self.finite(position))))
        self.close()
        if len(places) > 1:
            self.fail(f"a condition holds along a whole side: fix one variable, as in u({variables[0]}=0)")
        return terms_in([symbol])[0].moved(places[0]).symbol if places else symbol

    def arguments(self) -> list[sympy.Expr]:
        arguments: list[sympy.Expr] = []
        while self.take("," if arguments else "("):
            arguments.append(self.sum())
        self.close()
        return arguments

    def call(self, name: str) -> sympy.Expr:
        function, arity = FUNCTIONS[name]
        arguments = [_worked_out(self.finite(argument)) for argument in self.arguments()]
        if len(arguments) != (arity or min(max(len(arguments), 2), MAX_DEPTH)):
            self.fail(f"{name} takes {arity or f'2 to {MAX_DEPTH}'} argument{'s' * (arity != 1)}, not {len(arguments)}")
        try:
            return self.finite(function(*arguments))
        except OverflowError:
            self.fail(f"the argument of {name} is too large; use smaller units")

    def reduction(self, name: str) -> sympy.Expr:
        """The index is named after the body that uses it, so look ahead for it."""
        level, ahead = 0, 0
        while self.peek(ahead) and (level != 1 or self.peek(ahead) != ","):
            level += {"(": 1, ")": -1}.get(self.peek(ahead), 0)
            ahead += 1
        index_name, outer, index = self.peek(ahead + 1), self.scope, sympy.Dummy("index")
        self.scope = replace(outer, parameters={**outer.parameters, index_name: index})
        arguments = self.arguments()
        self.scope = outer
        if len(arguments) != 4 or arguments[1] != index:
            self.fail(f"write {name}(expression, index, low, high)")
        return REDUCTIONS[name](arguments[0], (index, arguments[2], arguments[3]))
