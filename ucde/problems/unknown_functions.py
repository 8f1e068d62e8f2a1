"""The parameters that are functions, read into definitions of their coefficients."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy

from ucde.errors import InputError, suggestion
from ucde.problems.fields import (
    Parameters,
    check_keys,
    read_extent,
    read_list,
    read_mapping,
    read_number,
    read_parameters,
    read_prior,
)
from ucde.problems.priors import COEFFICIENT, Prior
from ucde.problems.random_fields import OMITTED, Realisation, SineSeries
from ucde.problems.scope import Parsed, Scope
from ucde.problems.symbols import parameter_symbol, variable_symbol

MAX_COEFFICIENTS = 600  # of all functions together


def read_all_parameters(source: Mapping[str, Any]) -> Parameters:
    """The functions come last, since their ranges may depend on the numbers."""
    entries = read_mapping(source.get("parameters"), "parameters", "{k: 1.5}")
    functions = {name: value for name, value in entries.items() if isinstance(value, Mapping) and "of" in value}
    parameters = read_parameters({name: value for name, value in entries.items() if name not in functions})
    if not functions:
        return parameters
    domain = read_mapping(source["domain"], "domain", "{t: [0, 1]}")
    return _with_functions(parameters, functions, dict(zip(domain, read_extent(source, parameters.scope))))


def _with_functions(
    parameters: Parameters, entries: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]
) -> Parameters:
    """`ranges` are those of the variables."""
    values, priors, definitions = dict(parameters.values), dict(parameters.priors), {}
    for name, entry in entries.items():
        where = f"parameters.{name}"
        check_keys(entry, ("of", "mean", "std", "length", "distribution"), ("of", "mean", "std", "length"), where)
        prior = read_prior({key: entry[key] for key in entry if key not in ("of", "length")}, where, parameters.scope)
        if not prior.scale:
            raise InputError(f"{where}.std: it must be positive; a known function belongs under `definitions`")
        arguments = _arguments(entry["of"], list(ranges), f"{where}.of")
        lengths = _lengths(entry["length"], len(arguments), f"{where}.length", parameters.scope)
        series = SineSeries(name, tuple(ranges[each] for each in arguments), lengths, (0,) * len(arguments))
        room = MAX_COEFFICIENTS - (len(values) - len(parameters.values))
        if math.prod(series.counts) > 4 * room or len(series.amplitudes) > room:
            raise InputError(
                f"{where}: its `length` is so short that the functions need over {MAX_COEFFICIENTS} coefficients, "
                "which is the limit; lengthen it, or shorten the domain"
            )
        names = [f"{name}{COEFFICIENT}{number}" for number in range(1, len(series.amplitudes) + 1)]
        variables = [variable_symbol(list(ranges).index(each)) for each in arguments]
        coefficients = map(parameter_symbol, range(len(values), len(values) + len(names)))
        process = prior.location + prior.scale * series.function(*variables, *coefficients)
        definitions[name] = Parsed(sympy.exp(process, evaluate=False) if prior.family == "lognormal" else process)
        values |= dict.fromkeys(names, 0.0)
        priors |= dict.fromkeys(names, Prior("normal", 0.0, 1.0))
    return Parameters(values, priors, replace(parameters.scope, definitions=definitions))


def _arguments(entry: Any, variables: list[str], where: str) -> list[str]:
    arguments = list(map(str, read_list(entry, where)))
    for name in (name for name in arguments if name not in variables):
        raise InputError(f"{where}: {name!r:.40} is not a variable of `domain`; {suggestion(name, variables)}")
    if arguments != (ordered := [name for name in variables if name in arguments]):
        raise InputError(f"{where}: list each once, in the order of `domain`: [{', '.join(ordered)}]")
    if len(arguments) not in OMITTED:
        raise InputError(f"{where}: an unknown function has at most {max(OMITTED)} variables")
    return arguments


def _lengths(entry: Any, count: int, where: str, scope: Scope) -> tuple[float, ...]:
    lengths = [read_number(each, where, scope) for each in read_list(entry, where)]
    if len(lengths) not in (1, count) or min(lengths) <= 0:
        raise InputError(f"{where}: give a positive number, or one for each variable")
    return tuple(lengths * (count // len(lengths)))


def require_functions_in_range(expressions: Iterable[sympy.Expr], variables: Sequence[sympy.Symbol]) -> None:
    """Outside the range for which it was laid out, a series has less than the variance that was asked for."""
    for function in {part for expression in expressions for part in expression.atoms(Realisation)}:
        for position, (low, high) in zip(function.positions, function.series.ranges):
            if not (position in variables or position.is_Dummy or (position.is_number and low <= position <= high)):
                raise InputError(
                    f"the unknown function {function.series.name} can be taken only at its own variables, "
                    f"or at a fixed place in [{low:g}, {high:g}]"
                )
