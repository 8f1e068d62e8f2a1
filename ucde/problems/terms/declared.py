"""Complex unknowns as pairs of real ones, and the numbers under `solve_for` as hidden unknowns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sympy

from ucde.errors import InputError
from ucde.problems.complex_values import IMAGINARY, joined, part_names, parts
from ucde.problems.conditions import pairing
from ucde.problems.functionals import Reading
from ucde.problems.parser import parse
from ucde.problems.problem import Relation
from ucde.problems.scope import Parsed, Scope
from ucde.problems.symbols import Term, count_parts, terms_in, with_values

MAX_NUMBERS = 20
MAX_EXPANDED = 200  # parts of an imaginary part that is multiplied out, to see whether it cancels


class Statement(NamedTuple):
    scope: Scope
    equations: tuple[Relation, ...]
    conditions: tuple[Relation, ...]


def declared(scope: Scope, complex_ones: Collection[str], point: Sequence[float]) -> Scope:
    """A complex unknown is a definition in its parts. A number is its unknown read at a point, which varies nowhere."""
    if len(scope.sought) > MAX_NUMBERS:
        raise InputError(f"solve_for: there are too many numbers; the limit is {MAX_NUMBERS}")
    rows, meanings, zero = list[str](), {}, (0,) * len(point)
    for name in (*scope.unknowns, *scope.sought):
        own = part_names(name) if name in complex_ones else (name,)
        if name in scope.sought or name in complex_ones:
            unknowns = range(len(rows), len(rows) + len(own))
            values = [Reading(u, *zero, *point) if name in scope.sought else Term(u, zero).symbol for u in unknowns]
            meanings[name] = joined(*values) if name in complex_ones else values[0]
        rows += own
    numbers = {name: meanings.pop(name) for name in scope.sought}
    return replace(
        scope,
        unknowns=rows[: len(scope.unknowns) + len(meanings)],
        parameters={**scope.parameters, **numbers},
        definitions={**scope.definitions, **{name: Parsed(meaning) for name, meaning in meanings.items()}},
    )


def read_starts(entry: Mapping[str, Any] | None, scope: Scope, constants: Scope) -> dict[str, sympy.Expr]:
    """By the name of each real number that is sought."""
    starts: dict[str, sympy.Expr] = {}
    for name, text in (entry or {}).items():
        where, is_complex = f"solve_for.{name}", scope.parameters[name].has(IMAGINARY)
        start = with_values(parse(text, constants, where, may_be_complex=is_complex), constants.fixed)
        if start.free_symbols - {IMAGINARY}:
            raise InputError(f"{where}: `{text}` depends on an uncertain parameter; give a fixed number")
        values = [sympy.Float(float(part)) for part in parts(start)]
        starts |= dict(zip(part_names(name) if is_complex else [name], values))
    return starts


def in_real_parts(read: Callable[[Collection[str]], Statement], starts: Mapping[str, Any] | None) -> Statement:
    """`read` parses the relations, given which unknowns and numbers are complex."""
    real = read(())
    scope, relations = real.scope, (*real.equations, *real.conditions)
    seeds = [row for row, relation in enumerate(relations) if relation.residual.has(IMAGINARY)]
    given = {name for name in scope.sought if starts and _is_complex(starts[name], scope, f"solve_for.{name}")}
    if not seeds and not given:
        return real
    names = [*scope.unknowns, *scope.sought]
    chosen = {names[unknown] for unknown in _complex_unknowns(real, read(names), seeds, map(names.index, given))}
    statement = _split(read(chosen))
    if scope.sought and _surplus(statement) >= 2 * len(scope.sought):
        statement = _split(read({*chosen, *scope.sought}))
    if len(statement.equations) != len(statement.scope.unknowns):
        raise InputError(
            f"equations: their real and imaginary parts make {len(statement.equations)} for the unknowns "
            f"{', '.join(statement.scope.unknowns):.200}; give a complex equation for each complex unknown"
        )
    return statement


def _is_complex(text: Any, scope: Scope, where: str) -> bool:
    return bool(parse(text, scope, where, may_be_complex=True).has(IMAGINARY))


def _terms(expression: sympy.Expr) -> set[Term]:
    return {*terms_in([expression]), *(reading.term for reading in expression.atoms(Reading))}


def _imaginary_part(expression: sympy.Expr) -> sympy.Expr:
    part = parts(expression)[1]
    return sympy.S.Zero if count_parts(part) <= MAX_EXPANDED and sympy.expand_mul(part) == 0 else part


def _complex_unknowns(real: Statement, split: Statement, seeds: list[int], given: Iterable[int]) -> set[int]:
    """A complex equation makes the unknown that it determines complex, and so on. In `split` all of them are."""
    readers = defaultdict(list)
    for row, equation in enumerate(split.equations):
        for unknown in _imaginary_unknowns(equation):
            readers[unknown].append(row)
    owners, found, count = _owners(real), set[int](), len(real.equations)

    def spread(waiting: list[int]) -> None:
        while waiting:
            if (unknown := waiting.pop()) not in found:
                found.add(unknown)
                waiting += [owners[row] for row in readers[unknown]]

    spread([*given, *(owners[row] for row in seeds if row < count)])
    seeded = [_terms(real.conditions[row - count].residual) for row in seeds if row >= count]
    for unknowns in ({term.unknown for term in terms if term.unknown < count} for terms in seeded):
        if found.isdisjoint(unknowns):
            spread(list(unknowns))
    # A condition may join a complex unknown to one that nothing else has made complex.
    joins = [_imaginary_unknowns(condition) for condition in split.conditions]
    while waiting := [
        each for joined_ones in joins if found & joined_ones for each in joined_ones - found if each < count
    ]:
        spread(waiting)
    return found


def _imaginary_unknowns(relation: Relation) -> set[int]:
    """Those whose imaginary parts enter its own, if all are split."""
    return {term.unknown // 2 for term in _terms(_imaginary_part(relation.residual)) if term.unknown % 2}


def _owners(statement: Statement) -> list[int]:
    count, highest = len(statement.equations), dict[tuple[int, int], int]()
    for row, equation in enumerate(statement.equations):
        for term in (term for term in _terms(equation.residual) if term.unknown < count):
            highest[row, term.unknown] = max(highest.get((row, term.unknown), 0), sum(term.orders))
    return pairing(highest, count)


def _split(statement: Statement) -> Statement:
    def halves(relation: Relation) -> list[Relation]:
        both = [relation.mapped(lambda form: parts(form)[0]), relation.mapped(_imaginary_part)]
        return [half for half in both if half.residual != 0] or [relation]

    scope, *groups = statement
    return Statement(scope, *(tuple(half for relation in group for half in halves(relation)) for group in groups))


def _surplus(statement: Statement) -> int:
    """The conditions that an ODE has beyond those for its orders. A number is complex if there are two for it."""
    if len(statement.scope.variables) > 1:
        return 0
    orders = dict.fromkeys(range(len(statement.scope.unknowns)), 0)
    for equation in statement.equations:
        for term in _terms(equation.residual):
            orders[term.unknown] = max(orders.get(term.unknown, 0), term.orders[0])
    return len(statement.conditions) - sum(orders.values())
