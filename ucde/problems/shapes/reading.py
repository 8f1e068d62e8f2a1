"""From a problem's `shape`, its steps and the parts of its conditions to a `Geometry`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.breaks import FIRST_CELLS, MAX_BREAKS, cells_between, distinct, jumps
from ucde.problems.divergence import jump_triggers
from ucde.problems.fields import read_mapping
from ucde.problems.files import OUTLINE
from ucde.problems.functions import Switch
from ucde.problems.materials import continuity
from ucde.problems.narrow import Formula, bracketed_zeros, sign_changes
from ucde.problems.parser import parse_predicate
from ucde.problems.problem import TIME_NAMES, Problem
from ucde.problems.scope import Scope
from ucde.problems.shapes.geometry import Geometry
from ucde.problems.shapes.pieces import NODES
from ucde.problems.shapes.polygon import Polygon
from ucde.problems.symbols import polygon_symbol, variable_symbol, with_values

SHAPE_EXAMPLE = "{rim: x^2 + y^2 < 1}"
MAX_INTERFACES = 60  # each is a bit of a region's number
MAX_CELLS = 4_000  # between the planes. Each is at least one patch
FEW_PLANES = 12  # along an axis: so many of a polygon's edges may each cut the whole box
Values = Mapping[sympy.Symbol, float]


@dataclass(frozen=True)
class Shape:
    entries: dict[str, sympy.Expr]
    polygons: list[Polygon]
    axes: frozenset[int]  # on which it depends


def _plane_of(variables: Sequence[str]) -> list[str]:
    """In which a polygon lies."""
    return [name for name in variables if name not in TIME_NAMES][:2]


def with_outlines(source: Mapping[str, Any]) -> dict[str, Any]:
    """The corners in each polygon's file join the source, so that a saved run needs no file."""
    texts = read_mapping(source.get("shape"), "shape", SHAPE_EXAMPLE).values()
    outlines = dict(read_mapping(source.get("outlines"), "outlines", "{wing.csv: [[0, 0], [1, 0], [0, 1]]}"))
    for file in (file for text in texts for file in OUTLINE.findall(str(text)) if file not in outlines):
        from ucde.problems.tables import read_table

        names = _plane_of(list(read_mapping(source["domain"], "domain", "{x: [0, 1], y: [0, 1]}")))
        outlines[file] = read_table(file, names, ignore_others=True)[names].to_numpy().tolist()
    return {**source, "outlines": outlines} if outlines else dict(source)


def read_shape(source: Mapping[str, Any], scope: Scope) -> Shape:
    entries, polygons, outlines = {}, list[Polygon](), source.get("outlines") or {}

    def polygon(where: str, files: list[str], corners: list[list[sympy.Expr]]) -> sympy.Expr:
        numbered = {(sympy.Integer(number),): outlines[file] for number, file in enumerate(files)}
        given = numbered.get(tuple(corners[0]), [[with_values(x, scope.fixed) for x in corner] for corner in corners])
        try:
            positions = np.array(given, float)
        except (TypeError, ValueError):
            positions = np.empty(0)
        if positions.shape[1:] != (2,) or not np.isfinite(positions).all():
            raise InputError(f"{where}: write polygon((0, 0), (1, 0), (0, 1)) with fixed numbers, or polygon(file.csv)")
        polygons.append(Polygon.through(positions, where))
        return polygon_symbol(len(polygons) - 1)

    for name, text in (source.get("shape") or {}).items():
        where, files = f"shape.{name}", OUTLINE.findall(str(text))
        text = OUTLINE.sub(lambda match: f"polygon({files.index(match[1])})", text) if files else text  # noqa: B023
        own = replace(scope, unknowns=(), polygon=partial(polygon, where, files))
        entries[name] = with_values(parse_predicate(text, own, where), scope.fixed)
        if not entries[name].free_symbols.isdisjoint(_uncertain(scope)):
            raise InputError(f"{where}: a shape cannot depend on an uncertain parameter; sweep over its values instead")
        if not entries[name].free_symbols <= {
            *map(variable_symbol, scope.space),
            *map(polygon_symbol, range(len(polygons))),
        }:
            raise InputError(f"{where}: a shape may use only the variables of space and fixed parameters")
    used = {axis for axis in scope.space for entry in entries.values() if entry.has(variable_symbol(axis))}
    used |= {scope.variables.index(name) for name in _plane_of(scope.variables) if polygons}
    if moving := [scope.variables[axis] for axis in used if scope.variables[axis] in TIME_NAMES]:
        raise InputError(f"shape: it depends on {moving[0]}, and a shape that moves is not supported")
    if entries and len(scope.variables) == 1:
        raise InputError("shape: it needs two or three variables of space; for one, change `domain`")
    return Shape(entries, polygons, frozenset(used))


def _uncertain(scope: Scope) -> set[sympy.Symbol]:
    return {symbol for meaning in scope.parameters.values() for symbol in meaning.free_symbols} - set(scope.fixed)


def with_geometry(problem: Problem, shape: Shape, fixed: Values) -> Problem:
    """Steps on planes need none, since the mesh is cut along those."""
    space = {variable_symbol(axis) for axis in problem.space}
    steps = (with_values(trigger, fixed) for equation in problem.equations for trigger in jump_triggers(equation.form))
    curved = [each for each in dict.fromkeys(steps) if each.free_symbols <= space and len(each.free_symbols) > 1]
    conditions = [c if c.part is None else replace(c, part=with_values(c.part, fixed)) for c in problem.conditions]
    parts = [condition.part for condition in conditions if condition.part is not None]
    for condition, part in zip((each for each in conditions if each.part is not None), parts):
        if not part.free_symbols <= space or condition.places[0].axis == problem.time:
            raise InputError(
                f"condition `{condition.text:.70}`: a closing `where` picks part of a boundary, by the variables of "
                "space and fixed parameters; to switch a value, write where(a < b, x, y)"
            )
    if not (shape.entries or parts or curved):
        return problem
    if len(space) not in NODES:
        raise InputError("a shape, a curved interface or part of a side needs two or three variables of space")
    interfaces = _without_opposites(curved)
    if len(interfaces) > MAX_INTERFACES:
        raise InputError(f"equations: they have {len(interfaces)} curved steps; the limit is {MAX_INTERFACES}")
    triggers = _triggers([*shape.entries.values(), *parts, *interfaces]) + interfaces
    triggers = [each for each in triggers if each.free_symbols <= space]
    planes = [_planes(problem, axis, triggers, shape.polygons) for axis in problem.space]
    if prod(len(edges) - 1 for edges in planes) > MAX_CELLS:
        raise InputError(f"the straight edges and steps cut the box into too many cells; the limit is {MAX_CELLS:,}")
    geometry = Geometry(
        axes=problem.space,
        box=np.array(problem.domain)[problem.space, :],
        shape=shape.entries,
        polygons=shape.polygons,
        interfaces=interfaces,
        curves=_without_opposites([each for each in triggers if len(each.free_symbols) > 1]),
        planes=planes,
        held=frozenset(place for condition in conditions for place in condition.places if place.axis in problem.space),
    )
    if interfaces:
        continuity(problem, None)
    return replace(problem, conditions=tuple(conditions), geometry=geometry)


def _triggers(expressions: list[sympy.Expr]) -> list[sympy.Expr]:
    """Inner ones first."""
    nodes = (node for expression in expressions for node in sympy.postorder_traversal(expression))
    return list(dict.fromkeys(trigger for node in nodes if isinstance(node, Switch) for trigger in node.triggers))


def _without_opposites(levels: list[sympy.Expr]) -> list[sympy.Expr]:
    kept: list[sympy.Expr] = []
    for level in levels:
        if level not in kept and -level not in kept:
            kept.append(level)
    return kept


def _planes(problem: Problem, axis: int, triggers: list[sympy.Expr], polygons: list[Polygon]) -> np.ndarray:
    (low, high), variable = problem.domain[axis], variable_symbol(axis)
    found = np.empty(0)
    for trigger in (each for each in triggers if each.free_symbols == {variable}):
        slope, formula = trigger.diff(variable), Formula(trigger, [variable])
        if slope.is_number and not trigger.has(Switch):
            found = np.append(found, float(-trigger.xreplace({variable: sympy.S.Zero}) / slope))
            continue
        brackets = sign_changes(
            formula, *cells_between(np.linspace(low, high, FIRST_CELLS + 1), distinct(found, low, high))
        )
        if brackets is None or len(brackets[0]) > MAX_BREAKS:
            raise InputError(
                f"shape: it has too many edges along {problem.variables[axis]}; the limit is {MAX_BREAKS:,}"
            )
        found = np.append(found, bracketed_zeros(formula, *brackets))
    column = problem.space.index(axis)
    ends = np.concatenate([np.empty((0, 2)), *(polygon.edges[..., column] for polygon in polygons if column < 2)])
    straight = np.unique(ends[ends[:, 0] == ends[:, 1]])
    found = np.r_[found, straight[: len(straight) * (len(straight) <= FEW_PLANES)], jumps(problem, axis, low, high)]
    apart = 1e-12 * max(abs(low), abs(high))  # nearer than this, two planes are one but for rounding
    inner = np.sort(found[(low + apart < found) & (found < high - apart)])
    return np.r_[low, inner[np.diff(inner, prepend=low) > apart], high]
