"""What was understood of a problem, printed back in the user's names."""

from collections import Counter

import sympy
from sympy.printing.str import StrPrinter

from ucde.problems.complex_values import complex_names
from ucde.problems.fields import read_list
from ucde.problems.functions import gate, positive
from ucde.problems.interpolation import Lookup, Table
from ucde.problems.priors import declared_name, is_coefficient
from ucde.problems.problem import Problem, Relation
from ucde.problems.random_fields import Realisation
from ucde.problems.symbols import normal_symbol
from ucde.problems.tabulated import read_tables

MAX_LINES = 12


class _Printer(StrPrinter):
    def _print_Function(self, function: sympy.Function) -> str:
        arguments = [self._print(argument) for argument in function.args]
        if isinstance(function, positive):
            return f"where({arguments[0]} > 0, 1, 0)"
        if isinstance(function, gate):
            return f"where({arguments[0]} > 0, {arguments[1]}, 0)"
        if isinstance(function, Realisation):  # of unit variance
            subscript = "".join(place * order for place, order in zip(arguments, function.series.orders))
            places = ", ".join(arguments[: len(function.positions)])
            return f"ξ_{function.series.name}{'_' * bool(subscript)}{subscript}({places})"
        name = function.table.label if isinstance(function, Lookup) else type(function).__name__
        return f"{name}({', '.join(arguments)})"


def describe(problem: Problem) -> list[str]:
    ranges = [
        f"{name} in [{low:g}, {high:g}]"
        + (f" (extrapolated to [{wide[0]:g}, {wide[1]:g}])" if wide != (low, high) else "")
        for name, (low, high), wide in zip(problem.variables, problem.domain, problem.extent)
    ]
    kind = "PDE" if not problem.is_ode else "boundary-value ODE" if problem.start is None else "initial-value ODE"
    values = [
        f"{name} ~ {problem.priors[name].family} around {value:g}" if name in problem.priors else f"{name} = {value:g}"
        for name, value in problem.parameters.items()
        if not is_coefficient(name)
    ]
    terms = Counter(map(declared_name, problem.priors))
    values += [f"ξ_{name} ~ Gaussian process of unit variance, in {terms[name]} terms" for name in problem.functions]
    if problem.hidden or complex_names(problem.unknowns) or any(each.sheets for each in problem.equations):
        lines = [f"{'ODE' if problem.kernels else kind}, {', '.join(ranges)}", *_as_written(problem)]
    else:
        lines = [f"{kind} of order {problem.orders.max()}, {', '.join(ranges)}"]
        for relations in (problem.equations, problem.conditions):
            lines += _shortened([_relation(problem, relation) for relation in relations[:MAX_LINES]], len(relations))
        lines += [anchor.relation.text for anchor in problem.anchors]
    shape = [f"{name}: {text!s:.70}" for name, text in (problem.source.get("shape") or {}).items()]
    tables = [_table(name, table) for name, table in read_tables(problem.source.get("tables")).items()]
    for word, items in (
        ("inside", shape),
        ("with", values),
        ("solving for", [f"{name} from {start}" for name, start in (problem.source.get("solve_for") or {}).items()]),
        ("tables", tables),
        ("reporting", list(problem.quantities)),
    ):
        if items:
            lines.append(f"{word} {', '.join(_shortened(items[:MAX_LINES], len(items)))}")
    return lines


def _as_written(problem: Problem) -> list[str]:
    """The relations of a problem that was rewritten would be hard to recognise."""
    groups = (read_list(problem.source.get(key), key) for key in ("equations", "conditions"))
    return [line for texts in groups for line in _shortened([str(text) for text in texts[:MAX_LINES]], len(texts))]


def _table(name: str, table: Table) -> str:
    ranges = (f"{argument} in [{low:g}, {high:g}]" for argument, (low, high) in zip(table.arguments, table.ranges))
    return f"{name}({', '.join(ranges)})"


def _shortened(items: list[str], total: int) -> list[str]:
    return items + ([f"... and {total - len(items)} more"] if total > len(items) else [])


def _relation(problem: Problem, relation: Relation) -> str:
    """Rearranged with the highest derivative on the left, so that a misplaced bracket or sign shows."""
    names = dict(
        zip((*problem.variable_symbols, *problem.parameter_symbols), (*problem.variables, *problem.parameters))
    )
    names |= {term.symbol: problem.describe_term(term) for term in relation.terms}
    names |= {normal_symbol(axis): f"n_{name}" for axis, name in enumerate(problem.variables)}
    leading = max(relation.terms, key=lambda term: term.orders)
    right, left = (-relation.residual).as_independent(leading.symbol, as_Add=True)
    sides = (-left, right) if left.could_extract_minus_sign() else (left, -right)
    symbols = {symbol: sympy.Symbol(name) for symbol, name in names.items()}
    text = " = ".join(_Printer({"full_prec": False}).doprint(side.xreplace(symbols)) for side in sides)
    text += "" if relation.part is None else f" where{relation.text.rpartition('where')[2]}"
    return text.replace("**", "^").replace("absolute(", "abs(").replace("maximum(", "max(")
