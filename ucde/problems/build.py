"""From a problem file's plain data to a checked Problem."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.anchors import check_constraints, read_anchor
from ucde.problems.complex_values import complex_names, part_names, parts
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
from ucde.problems.functionals import Functional
from ucde.problems.kirchhoff import with_potentials
from ucde.problems.materials import with_materials
from ucde.problems.parser import MAX_ORDER, parse, parse_relation
from ucde.problems.priors import declared_name
from ucde.problems.problem import TIME_NAMES, Problem, Relation
from ucde.problems.ranges import require_known_arguments_in_range
from ucde.problems.scope import Parsed, Scope
from ucde.problems.shapes.checks import check_boundary
from ucde.problems.shapes.reading import SHAPE_EXAMPLE, read_shape, with_geometry, with_outlines
from ucde.problems.shapes.start import with_start
from ucde.problems.symbols import has_normals, normal_symbol
from ucde.problems.tabulated import read_tables, with_table_values
from ucde.problems.terms.declared import Statement, declared, in_real_parts, read_starts
from ucde.problems.terms.impulses import check_sheets, without_impulses
from ucde.problems.terms.kernels import require_local_orders
from ucde.problems.terms.nonlocal_terms import localised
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
    "solve_for",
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
    parameters = _read_parameters(source)
    source = with_outlines(with_table_values(source))
    scope = _scope(source, parameters)
    equations, conditions = (_read_texts(source.get(f"{noun}s"), noun) for noun in ("equation", "condition"))
    _check_counts(len(equations), len(conditions), scope)
    domain, shape = tuple(scope.domain), read_shape(source, replace(scope, time=None))

    def read(complex_ones: Collection[str]) -> Statement:
        own = _scope(source, parameters, complex_ones=complex_ones) if complex_ones else scope
        return Statement(own, _read_relations(equations, "equation", own), _read_conditions(conditions, own))

    scope, relations, given = in_real_parts(read, source.get("solve_for"))
    _check_equations(relations, scope)
    starts = read_starts(source.get("solve_for"), scope, parameters.scope)
    problem = Problem(
        variables=tuple(scope.variables),
        unknowns=(*scope.unknowns, *starts),
        domain=domain,
        extent=read_extent(source, parameters.scope),
        parameters=parameters.values,
        priors=parameters.priors,
        equations=relations,
        conditions=given,
        guess=read_functions(source.get("guess"), "guess", scope)
        | dict(enumerate(starts.values(), len(scope.unknowns))),
        data=read_data(source.get("data"), scope, parameters),
        source=source,
        boundaries=tuple(scope.boundaries),
        shaped=shape.axes,
        hidden=len(starts),
        numbers=tuple(range(len(scope.unknowns), len(scope.unknowns) + len(starts))),
        functions=tuple(parameters.scope.definitions),
    )
    problem = localised(problem, scope.fixed)
    given = problem.conditions
    if problem.is_ode:
        problem = with_flux_unknowns(problem)
    require_local_orders(problem)
    _check_orders(problem)
    problem = replace(problem, conditions=settle_conditions(problem))
    check_conditions(problem)
    written, problem = problem.equations, without_impulses(problem, scope.fixed)
    if not problem.is_ode:
        problem = with_geometry(with_materials(with_potentials(_timeless(problem))), shape, scope.fixed)
        problem = replace(
            problem, anchors=tuple(read_anchor(problem, c, n) for n, c in enumerate(given, 1) if is_anchor(c))
        )
        check_boundary(problem)
        check_sheets(problem, written, scope.fixed)
        check_constraints(problem)
        problem = with_start(problem)
    if source.get("quantities") is not None or starts:
        problem = replace(problem, quantities=read_quantities(source.get("quantities"), quantity_scope(problem)))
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


def _read_parameters(source: Mapping[str, Any]) -> Parameters:
    sought = list(read_mapping(source.get("solve_for"), "solve_for", "{E: 4.6}"))
    parameters = read_all_parameters(source)
    return replace(parameters, scope=replace(parameters.scope, sought=sought))


def read_scope(source: Mapping[str, Any]) -> Scope:
    """The names that a file declares."""
    return _scope(source, _read_parameters(source))


def scope_of(problem: Problem) -> Scope:
    """Only the relations tell which unknowns are complex, and which axis is time."""
    inside = () if problem.is_ode else problem.on_shape(np.mean(problem.domain, axis=1)[None])[0].tolist()
    source, complex_ones = problem.source, complex_names(problem.unknowns)
    return _scope(source, _read_parameters(source), problem.time, complex_ones, inside)


def quantity_scope(problem: Problem) -> Scope:
    """The names that a quantity may use."""
    return replace(scope_of(problem), functionals=True, extent=problem.extent)


def _scope(
    source: Mapping[str, Any],
    parameters: Parameters,
    time: int | None = None,
    complex_ones: Collection[str] = (),
    inside: Sequence[float] = (),
) -> Scope:
    """Numbers under `solve_for` are read at the point `inside`, or else at the domain's low corner."""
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
            *parameters.scope.sought,
            *parameters.scope.definitions,
            *tables,
            *definitions,
            *boundaries,
        ]
    )
    check_names([*variables, *dict.fromkeys(map(declared_name, parameters.priors))], RESULT_COLUMNS)
    domain = [read_interval(ends, f"domain.{name}", parameters.scope) for name, ends in source["domain"].items()]
    if time is None and len(variables) > 1:
        time = next((axis for axis, name in enumerate(variables) if name in TIME_NAMES), None)
    scope = replace(parameters.scope, variables=variables, unknowns=unknowns, tables=tables, domain=domain, time=time)
    scope = declared(replace(scope, boundaries=boundaries), complex_ones, inside or [low for low, _ in domain])
    return replace(scope, definitions=read_definitions(definitions, scope))


def read_functions(entry: Any, where: str, scope: Scope) -> dict[int, sympy.Expr]:
    """Expressions of the variables for some of the unknowns, by the unknown's index."""
    wholes = complex_names(scope.unknowns)
    if len(scope.unknowns) - len(wholes) == 1 and isinstance(entry, str | int | float):
        entry = {(wholes or scope.unknowns)[0]: entry}
    functions = read_mapping(entry, where, f"{{{(wholes or scope.unknowns)[0]}: sin({scope.variables[0]})}}")
    check_keys(functions, [*wholes, *scope.unknowns], (), where)
    parameters = {name: meaning for name, meaning in scope.parameters.items() if name not in scope.sought}
    known, rows = replace(scope, unknowns=(), parameters=parameters), dict[str, sympy.Expr]()
    for name, text in functions.items():
        function = parse(text, known, f"{where}.{name}", may_be_complex=name in wholes)
        rows |= dict(zip(part_names(name), parts(function))) if name in wholes else {name: function}
    return {scope.unknowns.index(name): function for name, function in rows.items()}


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
    if conditions > MAX_ORDER * unknowns * (len(scope.variables) + len(scope.boundaries)) + 2 * len(scope.sought):
        raise InputError(
            f"conditions: there are {conditions} for {unknowns} unknown(s); give one for each order of derivative"
        )


def _read_relations(texts: list[Any], noun: str, scope: Scope) -> tuple[Relation, ...]:
    scope = replace(scope, functionals=True, anchors=len(scope.variables) > 1)
    parsed = (parse_relation(text, scope, f"{noun} {number}") for number, text in enumerate(texts, 1))
    return tuple(_relation(str(text), each) for text, each in zip(texts, parsed))


def _relation(text: str, parsed: Parsed) -> Relation:
    conservative = parsed.expression if parsed.expression.has(Divergence) else None
    return Relation(text, expanded(parsed.expression), parsed.fluxes, conservative, parsed.part)


def _read_conditions(texts: list[Any], scope: Scope) -> tuple[Relation, ...]:
    conditions = _read_relations(texts, "condition", scope)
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
        if not equation.terms and not equation.residual.has(Functional):
            raise InputError(f"equation {number}, `{equation.text:.70}`: no unknown is left in it; check its terms")


def _check_orders(problem: Problem) -> None:
    used = {term.unknown for term in problem.terms}
    for index, name in enumerate(problem.unknowns):
        if index not in used:
            raise InputError(f"equations: the unknown {name!r} occurs in none; use it or remove it")
    for axis, name in enumerate(problem.variables):
        if not problem.orders[:, axis].any():
            raise InputError(f"equations: none has a derivative in {name}; add one, or make {name} a parameter")
