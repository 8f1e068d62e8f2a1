"""From a problem file's plain data to a checked Problem."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sympy

from ucde.errors import InputError
from ucde.problems.anchors import read_anchor
from ucde.problems.conditions import check_conditions, is_anchor, settle_conditions
from ucde.problems.data import read_data, with_frame_as_text
from ucde.problems.definitions import read_definitions, read_quantities
from ucde.problems.divergence import Divergence, expanded
from ucde.problems.fields import (
    Parameters,
    check_keys,
    check_names,
    read_extent,
    read_interval,
    read_list,
    read_mapping,
)
from ucde.problems.flux_unknowns import with_flux_unknowns
from ucde.problems.materials import with_materials
from ucde.problems.parser import MAX_ORDER, parse, parse_relation
from ucde.problems.priors import declared_name
from ucde.problems.problem import Problem, Relation
from ucde.problems.ranges import require_known_arguments_in_range
from ucde.problems.scope import Parsed, Scope
from ucde.problems.shapes.checks import check_boundary
from ucde.problems.shapes.reading import SHAPE_EXAMPLE, read_shape, with_geometry, with_outlines
from ucde.problems.shapes.start import with_start
from ucde.problems.symbols import has_normals, normal_symbol
from ucde.problems.tabulated import read_tables, with_table_values
from ucde.problems.unknown_functions import read_all_parameters, require_functions_in_range

REQUIRED = ("unknowns", "domain", "equations")
KEYS = (
    *REQUIRED,
    "conditions",
    "extrapolate",
    "parameters",
    "guess",
    "exact",
    "data",
    "definitions",
    "tables",
    "quantities",
    "shape",
    "outlines",
)
RESULT_COLUMNS = ("unknown", "mean", "std", "lower", "upper", "region", "reference")
MAX_VARIABLES = 12
MAX_UNKNOWNS = 5_000


def build_problem(source: Mapping[str, Any]) -> Problem:
    check_keys(source, KEYS, REQUIRED, "the problem")
    source = with_frame_as_text(source)
    try:
        source = json.loads(json.dumps({key: source[key] for key in source if key != "exact"}, default=_as_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the problem must hold only numbers, text, lists and mappings: {error}") from None
    parameters = read_all_parameters(source)
    source = with_outlines(with_table_values(source))
    scope = _scope(source, parameters)
    equations, conditions = (_read_texts(source.get(f"{noun}s"), noun) for noun in ("equation", "condition"))
    _check_counts(len(equations), len(conditions), scope)
    domain, shape = tuple(scope.domain), read_shape(source, scope)
    relations, given = _read_relations(equations, "equation", scope), _read_conditions(conditions, scope)
    _check_equations(relations, scope)
    if len(domain) == 1:
        scope, relations, given = with_flux_unknowns(scope, relations, given)
    problem = Problem(
        variables=tuple(scope.variables),
        unknowns=tuple(scope.unknowns),
        domain=domain,
        extent=read_extent(source, parameters.scope),
        parameters=parameters.values,
        priors=parameters.priors,
        equations=relations,
        conditions=given,
        guess=read_functions(source.get("guess"), "guess", scope),
        data=read_data(source.get("data"), scope, parameters),
        source=source,
        boundaries=tuple(scope.boundaries),
        shaped=shape.axes,
        functions=tuple(parameters.scope.definitions),
    )
    _check_orders(problem)
    problem = replace(problem, conditions=settle_conditions(problem))
    check_conditions(problem)
    if not problem.is_ode:
        problem = with_geometry(with_materials(_timeless(problem)), shape, scope.fixed)
        problem = replace(
            problem, anchors=tuple(read_anchor(problem, c, n) for n, c in enumerate(given, 1) if is_anchor(c))
        )
        check_boundary(problem)
        problem = with_start(problem)
    if source.get("quantities") is not None:
        problem = replace(problem, quantities=read_quantities(source["quantities"], quantity_scope(problem)))
    if problem.functions:
        own = {name: scope.definitions[name].expression for name in problem.functions}
        unlisted = {name: each for name, each in own.items() if each not in problem.quantities.values()}
        problem = replace(problem, quantities=unlisted | dict(problem.quantities))
        residuals = (relation.residual for relation in (*problem.equations, *problem.conditions))
        require_functions_in_range([*residuals, *problem.quantities.values()], problem.variable_symbols)
    require_known_arguments_in_range(problem)
    return problem


def _timeless(problem: Problem) -> Problem:
    """The normal of a named boundary has no component in time, which only the conditions have shown."""
    if problem.time is None:
        return problem
    steady = {normal_symbol(problem.time): sympy.S.Zero}
    return replace(
        problem, conditions=tuple(replace(c, residual=c.residual.xreplace(steady)) for c in problem.conditions)
    )


def _as_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"found {type(value).__name__}")


def read_scope(source: Mapping[str, Any]) -> Scope:
    """The names that a file declares."""
    return _scope(source, read_all_parameters(source))


def quantity_scope(problem: Problem) -> Scope:
    """The names that a quantity may use. Only the conditions tell which axis is time."""
    scope = _scope(problem.source, read_all_parameters(problem.source), problem.time)
    return replace(scope, unknowns=problem.unknowns, functionals=True, extent=problem.extent)


def _scope(source: Mapping[str, Any], parameters: Parameters, time: int | None = None) -> Scope:
    variables = list(read_mapping(source["domain"], "domain", "{t: [0, 1]}"))
    unknowns = source["unknowns"]
    unknowns = unknowns.replace(",", " ").split() if isinstance(unknowns, str) else read_list(unknowns, "unknowns")
    if len(variables) > MAX_VARIABLES or len(unknowns) > MAX_UNKNOWNS:
        raise InputError(
            f"the problem is too large; the limits are {MAX_VARIABLES} variables and {MAX_UNKNOWNS:,} unknowns"
        )
    tables = read_tables(source.get("tables"))
    definitions = read_mapping(source.get("definitions"), "definitions", "{q: -k*T_x}")
    boundaries = list(read_mapping(source.get("shape"), "shape", SHAPE_EXAMPLE))
    check_names(
        [
            *variables,
            *unknowns,
            *parameters.scope.parameters,
            *parameters.scope.definitions,
            *tables,
            *definitions,
            *boundaries,
        ]
    )
    check_names([*variables, *dict.fromkeys(map(declared_name, parameters.priors))], RESULT_COLUMNS)
    domain = [read_interval(ends, f"domain.{name}", parameters.scope) for name, ends in source["domain"].items()]
    scope = replace(parameters.scope, variables=variables, unknowns=unknowns, tables=tables, domain=domain, time=time)
    scope = replace(scope, boundaries=boundaries)
    return replace(scope, definitions=read_definitions(definitions, scope))


def read_functions(entry: Any, where: str, scope: Scope) -> dict[int, sympy.Expr]:
    """Expressions of the variables for some of the unknowns, by the unknown's index."""
    if len(scope.unknowns) == 1 and isinstance(entry, str | int | float):
        entry = {scope.unknowns[0]: entry}
    functions = read_mapping(entry, where, f"{{{scope.unknowns[0]}: sin({scope.variables[0]})}}")
    check_keys(functions, scope.unknowns, (), where)
    known = replace(scope, unknowns=())
    return {scope.unknowns.index(name): parse(text, known, f"{where}.{name}") for name, text in functions.items()}


def _read_texts(entry: Any, noun: str) -> list[Any]:
    if isinstance(entry, str) and entry.lstrip()[:1] in ("-", "–", "−"):
        raise InputError(
            f"{noun}s, `{entry:.70}`: the dash could be a minus; begin each line with `- `, a dash and a space"
        )
    return read_list(entry, f"{noun}s")


def _check_counts(equations: int, conditions: int, scope: Scope) -> None:
    """Before any is parsed, which for many long ones takes a while."""
    unknowns = len(scope.unknowns)
    if equations != unknowns:
        raise InputError(f"equations: there are {equations} for {unknowns} unknown(s); give one for each")
    if conditions > MAX_ORDER * unknowns * (len(scope.variables) + len(scope.boundaries)):
        raise InputError(
            f"conditions: there are {conditions} for {unknowns} unknown(s); give one for each order of derivative"
        )


def _read_relations(texts: list[Any], noun: str, scope: Scope) -> tuple[Relation, ...]:
    parsed = (parse_relation(text, scope, f"{noun} {number}") for number, text in enumerate(texts, 1))
    return tuple(_relation(str(text), each) for text, each in zip(texts, parsed))


def _relation(text: str, parsed: Parsed) -> Relation:
    conservative = parsed.expression if parsed.expression.has(Divergence) else None
    return Relation(text, expanded(parsed.expression), parsed.fluxes, conservative, parsed.part)


def _read_conditions(texts: list[Any], scope: Scope) -> tuple[Relation, ...]:
    conditions = _read_relations(texts, "condition", replace(scope, anchors=len(scope.variables) > 1))
    if len(scope.variables) == 1 and (partial := [each for each in conditions if each.part is not None]):
        raise InputError(f"condition `{partial[0].text:.70}`: an ODE's condition holds at a point; remove its `where`")
    return conditions


def _check_equations(equations: tuple[Relation, ...], scope: Scope) -> None:
    for number, equation in enumerate(equations, 1):
        if equation.part is not None:
            raise InputError(
                f"equation {number}, `{equation.text:.70}`: it holds everywhere; choose with where(a < b, x, y)"
            )
        if has_normals(equation.residual, len(scope.variables)):
            raise InputError(f"equation {number}, `{equation.text:.70}`: a normal exists only on the boundary")
        if not equation.terms:
            raise InputError(f"equation {number}, `{equation.text:.70}`: no unknown is left in it; check its terms")
        if equation.places:
            raise InputError(
                f"equation {number}, `{equation.text:.70}`: an unknown at a fixed place belongs under `conditions`; "
                "write a product with `*`"
            )


def _check_orders(problem: Problem) -> None:
    used = {term.unknown for term in problem.terms}
    for index, name in enumerate(problem.unknowns):
        if index not in used:
            raise InputError(f"equations: the unknown {name!r} occurs in none; use it or remove it")
    for axis, name in enumerate(problem.variables):
        if not problem.orders[:, axis].any():
            raise InputError(f"equations: none has a derivative in {name}; add one, or make {name} a parameter")
