"""Named expressions: a problem's `definitions`, and the `quantities` that are reported."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import sympy

from ucde.errors import InputError
from ucde.problems.complex_values import complex_names, in_real_rows, joined, part_names
from ucde.problems.fields import check_names, in_order_of_need, names_in, read_mapping
from ucde.problems.functionals import Reading, Reduction, nesting, with_readings
from ucde.problems.parser import CONSTANTS, parse, parse_definition
from ucde.problems.scope import CALLS, Parsed, Scope
from ucde.problems.symbols import count_parts, has_normals, normal_symbol, with_values
from ucde.problems.tokens import MAX_PARTS

MAX_TOTAL_PARTS = 4 * MAX_PARTS  # of all definitions together
MAX_QUANTITIES = 200
END_SLACK = 1e-9  # of the range: an end such as pi/2 may be typed with fewer digits
MAX_NESTED_REDUCTIONS = 4  # one for each variable that a problem may have


def read_definitions(entries: Mapping[str, Any], scope: Scope) -> dict[str, Parsed]:
    """In any order: each may use the others."""
    definitions = dict(scope.definitions)  # the unknown functions and the complex unknowns
    scope, parts = replace(scope, definitions=definitions, functionals=True), 0
    declared = {*scope.names, *entries}

    def needs(text: Any) -> list[str]:
        return [_without_subscript(name, declared, scope) for name in names_in(text)]

    for name in in_order_of_need(entries, "definitions", needs):
        definitions[name] = parse_definition(entries[name], scope, f"definitions.{name}")
        parts += count_parts(definitions[name].expression)
        if parts > MAX_TOTAL_PARTS:
            raise InputError(
                f"definitions: they are too large once written out; the limit is {MAX_TOTAL_PARTS:,} parts"
            )
    return definitions


def _without_subscript(name: str, declared: set[str], scope: Scope) -> str:
    """The q of q_x."""
    splits = (
        index
        for index, letter in enumerate(name)
        if letter == "_" and (scope.axes(name[index + 1 :]) or name[index:] == "_n")
    )
    return name if name in declared else next((name[:index] for index in splits if name[:index] in declared), name)


def read_quantities(entry: Any, scope: Scope) -> dict[str, sympy.Expr]:
    """Each may use those above it."""
    entries = read_mapping(entry, "quantities", "{peak: maximum(u)}")
    check_names(list(entries))
    if len(entries) > MAX_QUANTITIES:
        raise InputError(f"quantities: there are too many; the limit is {MAX_QUANTITIES}")
    quantities: dict[str, sympy.Expr] = {}
    for name, text in entries.items():
        if name in scope.unknowns or part_names(name)[0] in scope.unknowns:
            raise InputError(f"quantities: {name!r} is an unknown, which is reported anyway; choose another name")
        quantities[name] = parse_quantity(text, with_quantities(scope, quantities), f"quantities.{name}")
    return in_real_rows({name: scope.parameters[name] for name in scope.sought} | quantities)


def with_quantities(scope: Scope, quantities: Mapping[str, sympy.Expr]) -> Scope:
    """A quantity's name is only a label, so any other meaning of that name wins."""
    taken = {*scope.names, *CALLS, *CONSTANTS}
    whole = {name: joined(*map(quantities.get, part_names(name))) for name in complex_names(quantities)}
    named = {name: Parsed(expression) for name, expression in {**quantities, **whole}.items() if name not in taken}
    return replace(scope, definitions={**scope.definitions, **named})


def parse_quantity(text: Any, scope: Scope, where: str) -> sympy.Expr:
    expression = with_readings(parse(text, scope, where, may_be_complex=True))
    if any(nesting(part) > MAX_NESTED_REDUCTIONS for part in expression.atoms(Reduction)):
        raise InputError(f"{where}: it nests more than {MAX_NESTED_REDUCTIONS} integrals or extremes; simplify it")
    if scope.time is not None:
        expression = expression.xreplace({normal_symbol(scope.time): sympy.S.Zero})
    if has_normals(expression, len(scope.variables)):
        raise InputError(f"{where}: a normal exists only on the boundary; write integral(f, NAME), or name a side")
    for axis, position in _fixed_positions(expression):
        position, (low, high) = with_values(position, scope.fixed), scope.extent[axis]
        if position.is_number and not low - END_SLACK * (high - low) <= position <= high + END_SLACK * (high - low):
            raise InputError(
                f"{where}: {scope.variables[axis]} = {float(position):.10g} is outside [{low:g}, {high:g}], "
                "where the solution is known; move it, or widen `domain` or `extrapolate`"
            )
    return expression


def _fixed_positions(expression: sympy.Expr) -> Iterator[tuple[int, sympy.Expr]]:
    """By axis: the coordinates of the readings, and the limits of those that run."""
    limits = {part.args[1]: part.args[2:] for part in expression.atoms(Reduction)}
    for reading in expression.atoms(Reading):
        for axis, coordinate in enumerate(reading.coordinates):
            yield from ((axis, position) for position in limits.get(coordinate, [coordinate]))
